// What the tensor-core templates are made of. Shared memory is named by 32-bit addresses.
//
// OPERANDS is one of these. A float32 comes as PLANES bfloat16 numbers, each 256 times the size that it
// stands for beside the one before. The product of planes i and j is of order i + j, and orders past the
// planes are left out.
#define F16 0
#define BF16 1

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

// c (16x8) += a (16x16) * b (16x8). Sums are truncated.
DEVICE void multiply(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Two 16-bit operands in a word.
DEVICE u32 pack_pair(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif

DEVICE bool is_finite(f32 x) {
    return fabsf(x) < __uint_as_float(0x7f800000u);
}

// The sum that order(0), order(1) and so on stand for. Beside an infinity the later ones mean nothing.
template <class Order> DEVICE f32 joined(Order order) {
    f32 rest = order(PLANES - 1);
    if constexpr (PLANES == 3)
        rest = order(1) + rest * (1.0f / 256);
    return PLANES > 1 && is_finite(order(0)) ? order(0) + rest * (1.0f / 256) : order(0);
}

// A 16x16 matrix of operands.
struct fragment {
    u32 planes[PLANES][4];
};

template <bool TRANSPOSED = false> DEVICE fragment load_fragment(u32 from, u32 planes_apart) {
    fragment f;
#pragma unroll
    for (int i = 0; i < PLANES; i++)
        if (TRANSPOSED)
            load_matrices_transposed(f.planes[i], from + i * planes_apart);
        else
            load_matrices(f.planes[i], from + i * planes_apart);
    return f;
}

// Adds `a` times one half of `b` to `sums`. With planes that is done outside the tensor core, whose
// truncation would build up.
DEVICE void multiply_add(f32 (&sums)[4], const fragment &a, const fragment &b, int half) {
    f32 orders[PLANES][4] = {};
#pragma unroll
    for (int i = 0; i < PLANES * PLANES; i++)
        if (i / PLANES + i % PLANES < PLANES)
            multiply(PLANES > 1 ? orders[i / PLANES + i % PLANES] : sums, a.planes[i / PLANES],
                     b.planes[i % PLANES][2 * half], b.planes[i % PLANES][2 * half + 1]);
#pragma unroll
    for (int k = 0; k < 4 && PLANES > 1; k++)
        sums[k] += joined([&](int order) { return orders[order][k]; });
}

// A run of operands that had to be computed, where copy_async would have put it.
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
