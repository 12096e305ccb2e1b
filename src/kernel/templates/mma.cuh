// The instructions that the tensor-core templates are made of. Shared memory is named by 32-bit addresses.
// Operands are bfloat16 if BF16 is set, and float16 otherwise.
#ifndef KILN_PTX
DEVICE u32 shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return (u32)__cvta_generic_to_shared(memory);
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

// Four 8x8 matrices, a row of which each lane names.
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

#if BF16
#define OPERAND "bf16"
#else
#define OPERAND "f16"
#endif

// c (16x8) += a (16x16) * b (16x8)
DEVICE void multiply(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND "." OPERAND ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Two operands in a word.
DEVICE u32 pack_pair(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#if __CUDA_ARCH__ >= 900
// A cluster's barrier has two halves. The first form of arriving publishes nothing.
DEVICE void cluster_announce() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

DEVICE void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
}

DEVICE void cluster_wait() {
    asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// Writes to `address` in the shared memory of the cluster's block number `block`.
DEVICE void store_in_block(u32 block, u32 address, f32 x, f32 y) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(block));
    asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(remote), "f"(x), "f"(y) : "memory");
}
#endif
#endif

// A run of eight operands that had to be computed, where copy_async would have put it.
DEVICE void store_run(u32 to, bool valid, f32 a, f32 b, f32 c, f32 d, f32 e, f32 f, f32 g, f32 h) {
    vector<u32, 4> run = {{pack_pair(a, b), pack_pair(c, d), pack_pair(e, f), pack_pair(g, h)}};
    shared_at<vector<u32, 4>>(to) = valid ? run : vector<u32, 4>{};
}

// sum[i] += scale * (the float at `from` + 4 * i)
template <int N> DEVICE void add_from_shared(f32 (&sum)[N], u32 from, f32 scale) {
    constexpr int WIDTH = N < 4 ? N : 4;
#pragma unroll
    for (int i = 0; i < N; i += WIDTH) {
        vector<f32, WIDTH> part = shared_at<vector<f32, WIDTH>>(from + 4 * i);
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            sum[i + k] += scale * part.lanes[k];
    }
}

template <class T> DEVICE T at_most(T x, T limit) {
    return x < limit ? x : limit;
}
