// What the tensor-core templates are made of. Shared memory is named by 32-bit addresses.
//
// OPERANDS is one of these. With SPLIT_TF32 a float32 is the sum of two TF32 numbers, and three products of
// those give float32's accuracy.
#define F16 0
#define BF16 1
#define TF32 2
#define SPLIT_TF32 3
constexpr int OPERAND_BYTES = OPERANDS < TF32 ? 2 : 4;

#ifndef KILN_PTX
DEVICE u32 shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    u32 address = (u32)__cvta_generic_to_shared(memory);
    // Kept in a register: else it is worked out again, slowly, wherever it is used.
    return __shfl_sync(0xffffffffu, address, 0);
}

template <class T> DEVICE T &shared_at(u32 address) {
    return *(T *)__cvta_shared_to_generic(address);
}

// Starts copying 16 bytes, or zeros if not `valid`.
DEVICE void copy_async(u32 to, const void *from, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0));
}

// Closes a batch of copies.
DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;");
}

// Waits until at most PENDING of this thread's batches are unfinished.
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four matrices of 8 rows of 16 bytes, a row of which each lane names.
DEVICE void load_matrices(u32 (&to)[4], u32 from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from));
}

DEVICE void load_matrices_transposed(u32 (&to)[4], u32 from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from));
}

#if OPERANDS == BF16
#define HALF "bf16"
#else
#define HALF "f16"
#endif
#if OPERANDS < TF32
#define MMA "m16n8k16.row.col.f32." HALF "." HALF
#else
#define MMA "m16n8k8.row.col.f32.tf32.tf32"
#endif

// c (16x8) += a (16 x 32 bytes) * b (32 bytes x 8). A TF32 operand's low 13 bits are ignored, and sums are
// truncated.
DEVICE void multiply(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned." MMA ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Two 16-bit operands in a word.
DEVICE u32 pack_pair(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 round_to_tf32(f32 x) {
    u32 y;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
    return y;
}
#endif

// Four words of operands, ready to multiply. The low part is scaled up, so that it is not lost below
// float32's range.
struct fragment {
    u32 high[4], low[4];
};
constexpr f32 LOW_SCALE = 2048;

DEVICE fragment prepared(const u32 (&raw)[4]) {
    fragment f;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const f32 x = __uint_as_float(raw[i]);
        f.high[i] = OPERANDS == TF32         ? round_to_tf32(x)
                    : OPERANDS == SPLIT_TF32 ? (raw[i] + 0x1000) & ~0x1fffu
                                             : raw[i];
        f.low[i] = __float_as_uint((x - __uint_as_float(f.high[i])) * LOW_SCALE);
    }
    return f;
}

DEVICE fragment load_fragment(u32 from) {
    u32 raw[4];
    load_matrices(raw, from);
    return prepared(raw);
}

// Adds `a` times one half of `b` to `sums`, and with split operands their smaller products to `corrections`.
DEVICE void multiply_add(f32 (&sums)[4], f32 (&corrections)[4], const fragment &a, const fragment &b,
                         int half) {
    if (OPERANDS != SPLIT_TF32) {
        multiply(sums, a.high, b.high[2 * half], b.high[2 * half + 1]);
        return;
    }
    f32 part[4] = {}; // added outside the tensor core, whose truncation would build up
    multiply(part, a.high, b.high[2 * half], b.high[2 * half + 1]);
    multiply(corrections, a.low, b.high[2 * half], b.high[2 * half + 1]);
    multiply(corrections, a.high, b.low[2 * half], b.low[2 * half + 1]);
#pragma unroll
    for (int i = 0; i < 4; i++)
        sums[i] += part[i];
}

DEVICE bool is_finite(f32 x) {
    return fabsf(x) < __uint_as_float(0x7f800000u);
}

// An infinite operand's low part is NaN, so an infinite sum stands as it is.
DEVICE void correct(f32 (&sums)[4], const f32 (&corrections)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (OPERANDS == SPLIT_TF32 && is_finite(sums[i]))
            sums[i] += corrections[i] * (1 / LOW_SCALE);
}

// A run of operands that had to be computed, where copy_async would have put it.
DEVICE void store_run(u32 to, bool valid, f32 a, f32 b, f32 c, f32 d) {
    shared_at<vector<f32, 4>>(to) = valid ? vector<f32, 4>{{a, b, c, d}} : vector<f32, 4>{};
}

DEVICE void store_run(u32 to, bool valid, f32 a, f32 b, f32 c, f32 d, f32 e, f32 f, f32 g, f32 h) {
    vector<u32, 4> run = {{pack_pair(a, b), pack_pair(c, d), pack_pair(e, f), pack_pair(g, h)}};
    shared_at<vector<u32, 4>>(to) = valid ? run : vector<u32, 4>{};
}

// sum[i] += scale * (the float at `from` + 4 * i)
template <int N> DEVICE void add_from_shared(f32 (&sum)[N], u32 from, f32 scale, bool first) {
    constexpr int WIDTH = N < 4 ? N : 4;
#pragma unroll
    for (int i = 0; i < N; i += WIDTH) {
        vector<f32, WIDTH> part = shared_at<vector<f32, WIDTH>>(from + 4 * i);
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            sum[i + k] = first ? scale * part.lanes[k] : sum[i + k] + scale * part.lanes[k];
    }
}

template <class T> DEVICE T at_most(T x, T limit) {
    return x < limit ? x : limit;
}
