// Makes CUDA source plain C++: it is included ahead of each kernel. It includes no standard header, for
// speed.
extern "C" {
#include "calls.h"
}

#define KILN_PTX
#define SHIM static inline __attribute__((always_inline))

// ---- The language ----

#define __device__
#define __global__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emulator_static")))
// It stands between a kernel's type and its name, so it ends that declaration and starts another.
#define __launch_bounds__(threads, ...)                                                                      \
    emulator_unused();                                                                                       \
    const int emulator_max_threads = threads;                                                                \
    extern "C" void
#define threadIdx emulator_here.thread
#define blockIdx emulator_here.block
#define blockDim emulator_here.threads
#define gridDim emulator_here.blocks
#define __syncthreads() emulator_barrier(__LINE__)

template <class To, class From> SHIM To emulator_bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}
#define __uint_as_float emulator_bits<float, unsigned>
#define __int_as_float emulator_bits<float, int>
#define __float_as_uint emulator_bits<unsigned, float>
#define __float_as_int emulator_bits<int, float>
#define __longlong_as_double emulator_bits<double, long long>
#define __double_as_longlong emulator_bits<long long, double>

template <class T> SHIM T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
    if (mask != 0xffffffffu)
        emulator_fail("line %d: only whole warps can shuffle here", line);
    return emulator_bits<T>(emulator_shuffle(emulator_bits<unsigned long long>(value), bits, line));
}

// ---- Maths ----

#define UNARY(name)                                                                                          \
    extern "C" double name(double);                                                                          \
    extern "C" float name##f(float);                                                                         \
    SHIM float name(float a) {                                                                               \
        return name##f(a);                                                                                   \
    }
#define BINARY(name)                                                                                         \
    extern "C" double name(double, double);                                                                  \
    extern "C" float name##f(float, float);                                                                  \
    SHIM float name(float a, float b) {                                                                      \
        return name##f(a, b);                                                                                \
    }
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(erf)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax);
// clang-format on
#undef UNARY
#undef BINARY

#define __expf expf
#define __logf logf

// A GPU multiplies by the reciprocal, which is 0 where it would not be normal.
SHIM float __fdividef(float a, float b) {
    return fabsf(b) > 0x1p126f ? a * (0 / b) : a / b;
}

SHIM float quick_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

// ---- Inline PTX. These are macros where they need BF16 or OVERLAPS, which are defined later ----

#define from_f16(x) emulator_widen(x, false)
#define to_f16(x) emulator_narrow(x, false)
#define to_bf16(x) emulator_narrow(x, true)
#define await_previous() (OVERLAPS ? emulator_await_previous() : void())

#define shared_memory() unsigned(EMULATOR_SHARED_BASE)
#define copy_async emulator_copy
#define commit_copies emulator_commit_copies
#define load_matrices(to, from) emulator_load_matrices(to, from, false, __LINE__)
#define load_matrices_transposed(to, from) emulator_load_matrices(to, from, true, __LINE__)
#define multiply(c, a, b0, b1) emulator_multiply(c, a, b0, b1, BF16, __LINE__)
#define pack_pair(low, high) (emulator_narrow(low, BF16) | unsigned(emulator_narrow(high, BF16)) << 16)

template <class T> SHIM T &shared_at(unsigned address) {
    return *(T *)emulator_shared(address, sizeof(T), alignof(T));
}

template <int PENDING> SHIM void await_copies() {
    emulator_await_copies(PENDING);
}

#if __CUDA_ARCH__ >= 900
#define cluster_announce() emulator_cluster_arrive(false)
#define cluster_arrive() emulator_cluster_arrive(true)
#define cluster_wait emulator_cluster_wait
#define store_in_block emulator_store_in_block
#endif

// ---- What the host compiler's sanitizer calls ----

struct emulator_site {
    const char *file;
    unsigned line, column;
};

// No access on a GPU is wider than 16 bytes, so a wider type needs no more.
extern "C" void __ubsan_handle_type_mismatch_v1(void *site, void *address) {
    if ((unsigned long)address % 16)
        emulator_fail("line %u: misaligned access at %p", ((emulator_site *)site)->line, address);
}

extern "C" void __ubsan_handle_out_of_bounds(void *site, void *index) {
    emulator_fail("line %u: index %ld is outside its array", ((emulator_site *)site)->line, (long)index);
}

// ---- The entry, which follows the source ----

extern const int emulator_max_threads __attribute__((weak));
extern char __start_emulator_static[], __stop_emulator_static[];
__shared__ __attribute__((used)) char emulator_never_empty[0];

template <auto KERNEL, class... Parameters> static emulator_entry emulator_describe(void (*)(Parameters...)) {
    auto call = [](void **next) {
        // Braces are evaluated in order, where a call's arguments are not.
        struct in_order {
            in_order(Parameters... arguments) {
                KERNEL(arguments...);
            }
        };
        in_order{*(Parameters *)*next++...};
    };
    return {call,
            &emulator_max_threads,
            __start_emulator_static,
            __stop_emulator_static,
            sizeof...(Parameters),
            {sizeof(Parameters)...}};
}

#define EMULATOR_ENTRY(name)                                                                                 \
    __attribute__((visibility("default"))) emulator_entry name##_entry = emulator_describe<name>(name);
