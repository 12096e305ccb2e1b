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
#define __noinline__ __attribute__((noinline))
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
#define __syncwarp() emulator_sync_warp(__LINE__)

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

template <class T> SHIM T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
    if (mask != 0xffffffffu)
        emulator_fail("line %d: only whole warps can shuffle here", line);
    return emulator_bits<T>(emulator_shuffle(emulator_bits<unsigned long long>(value), lane, line));
}

template <class T> SHIM T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, threadIdx.x ^ bits, line);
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

// ---- Inline PTX. These are macros where they need OPERANDS, which is defined later ----

#define from_f16(x) emulator_widen(x, false)
#define to_f16(x) emulator_narrow(x, false)
#define to_bf16(x) emulator_narrow(x, true)

#define shared_memory() unsigned(EMULATOR_SHARED_BASE)
#define copy_async emulator_copy
#define commit_copies emulator_commit_copies
#define load_matrices(to, from) emulator_load_matrices(to, from, false, __LINE__)
#define load_matrices_transposed(to, from) emulator_load_matrices(to, from, true, __LINE__)
#define multiply(c, a, b0, b1) emulator_multiply(c, a, b0, b1, OPERANDS == BF16, __LINE__)
#define pack_pair(low, high)                                                                                 \
    (emulator_narrow(low, OPERANDS == BF16) | unsigned(emulator_narrow(high, OPERANDS == BF16)) << 16)

template <class T> SHIM T &shared_at(unsigned address) {
    return *(T *)emulator_shared(address, sizeof(T), alignof(T));
}

template <int PENDING> SHIM void await_copies() {
    emulator_await_copies(PENDING);
}

#if __CUDA_ARCH__ >= 900
#define wait_for_previous emulator_await_previous
#define release_next() void()
#define forget_cached() void()
#define prefetch_bytes emulator_prefetch
#define cluster_arrive emulator_cluster_arrive
#define cluster_wait emulator_cluster_wait

// The ISA promises the same lane each time, but not which.
#define elected() (__syncwarp(), threadIdx.x % 32 == 5)

#define barrier_init emulator_barrier_init
#define barriers_publish emulator_publish_barriers
#define barrier_arrive(barrier) emulator_barrier_arrive(barrier, 0)
#define barrier_expect emulator_barrier_arrive
#define barrier_wait(barrier, parity) emulator_barrier_wait(barrier, parity, __LINE__)

template <class... Floats> SHIM void send(unsigned block, unsigned to, unsigned barrier, Floats... floats) {
    const float all[] = {floats...};
    emulator_send(block, to, barrier, all, sizeof all);
}

#define MAP_PARAMETER(name) const tensor_map name
#define prefetch_map(map) (void)(map)

template <class Map, class... Coordinates>
SHIM void copy_box(unsigned to, const Map &map, unsigned barrier, Coordinates... coordinates) {
    const int at[] = {int(coordinates)...};
    emulator_copy_box(to, &map, barrier, sizeof...(coordinates), at, nullptr);
}

template <class Map>
SHIM void copy_windows(unsigned to, const Map &map, unsigned barrier, int c, int w, int h, int n,
                       unsigned short w_offset, unsigned short h_offset) {
    const int at[] = {c, w, h, n};
    const unsigned short offsets[] = {w_offset, h_offset};
    emulator_copy_box(to, &map, barrier, 4, at, offsets);
}

template <int COUNT> SHIM void give_up_registers() {
}
template <int COUNT> SHIM void take_registers() {
}

#define begin_products emulator_begin_products
#define commit_products emulator_commit_products
#define start_product(...) emulator_product(OPERANDS == BF16, __VA_ARGS__)
#define pin(sums) (void)(sums)

template <int N>
SHIM void emulator_product(bool bf16, float (&sums)[N][4], unsigned long long a, unsigned long long b,
                           bool keep_sums) {
    emulator_start_product(*sums, 8 * N, nullptr, a, b, keep_sums, bf16);
}

template <int N>
SHIM void emulator_product(bool bf16, float (&sums)[N][4], const unsigned (&a)[4], unsigned long long b,
                           bool keep_sums) {
    emulator_start_product(*sums, 8 * N, a, 0, b, keep_sums, bf16);
}

template <int PENDING> SHIM void await_products(int line = __builtin_LINE()) {
    emulator_await_products(PENDING, line);
}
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
