// What sm_90 adds: barriers that count bytes, the copy engine (TMA), clusters, and products by four warps
// (wgmma).
struct __align__(64) tensor_map {
    char opaque[128];
};

#ifndef KILN_PTX
#define MAP_PARAMETER(name) const __grid_constant__ tensor_map name

// True in one lane of a whole warp. Knowing that, the compiler issues copies with no loop over the lanes.
DEVICE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(chosen));
    return chosen;
}

// A barrier is 8 bytes. A phase ends when `arrivals` threads have arrived and all expected bytes have come.
DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Shows new barriers to the copy engine and to the cluster.
DEVICE void barriers_publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives too.
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Returns once the phase of that parity has ended. The first has parity 0.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
                 "bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

DEVICE void prefetch_map(const tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// These start copying the map's box, whose bytes count towards the barrier. Rows of 128 bytes land swizzled.
#define COPY(form) "cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes [%0], [%1, "
#define COPY_OPERANDS "r"(to), "l"(&map), "r"(barrier), "r"(c0), "r"(c1)

DEVICE void copy_box(u32 to, const tensor_map &map, u32 barrier, int c0, int c1) {
    asm volatile(COPY("2d.shared::cluster.global") "{%3, %4}], [%2];" ::COPY_OPERANDS : "memory");
}

DEVICE void copy_box(u32 to, const tensor_map &map, u32 barrier, int c0, int c1, int c2) {
    asm volatile(COPY("3d.shared::cluster.global") "{%3, %4, %5}], [%2];" ::COPY_OPERANDS, "r"(c2)
                 : "memory");
}

DEVICE void copy_box(u32 to, const tensor_map &map, u32 barrier, int c0, int c1, int c2, int c3) {
    asm volatile(COPY("4d.shared::cluster.global") "{%3, %4, %5, %6}], [%2];" ::COPY_OPERANDS, "r"(c2),
                 "r"(c3)
                 : "memory");
}

DEVICE void copy_box(u32 to, const tensor_map &map, u32 barrier, int c0, int c1, int c2, int c3, int c4) {
    asm volatile(COPY("5d.shared::cluster.global") "{%3, %4, %5, %6, %7}], [%2];" ::COPY_OPERANDS, "r"(c2),
                 "r"(c3), "r"(c4)
                 : "memory");
}

// One tap (dx, dy) of the windows whose first has its corner at channel c0, x c1, y c2 of picture c3.
DEVICE void copy_windows(u32 to, const tensor_map &map, u32 barrier, int c0, int c1, int c2, int c3, u16 dx,
                         u16 dy) {
    asm volatile(
        COPY("4d.shared::cluster.global.im2col") "{%3, %4, %5, %6}], [%2], {%7, %8};" ::COPY_OPERANDS,
        "r"(c2), "r"(c3), "h"(dx), "h"(dy)
        : "memory");
}

// A cluster's barrier has two halves. Arriving publishes only what barriers_publish has.
DEVICE void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.relaxed;");
}

DEVICE void cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

DEVICE u32 in_block(u32 block, u32 address) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(block));
    return remote;
}

// These write to the shared memory of the cluster's block number `block`, and count towards its barrier.
DEVICE void send(u32 block, u32 to, u32 barrier, f32 x) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(
                     in_block(block, to)),
                 "r"(in_block(block, barrier)), "f"(x)
                 : "memory");
}

DEVICE void send(u32 block, u32 to, u32 barrier, f32 x, f32 y) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::"r"(
            in_block(block, to)),
        "r"(in_block(block, barrier)), "f"(x), "f"(y)
        : "memory");
}

// By all four warps of a group. What one gives up, another may take.
template <int COUNT> DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Comes before products that use registers which other instructions have written.
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a batch of products.
DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the sums across the instructions above.
template <int N> DEVICE void pin(f32 (&sums)[N][4]) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++)
        asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// An instruction names each of its sums, so the generator writes these two for the N that a kernel needs.
// Four warps start sums (64 x 8N) = a (64x16) * b (16 x 8N) + sums. Each warp has 16 rows, laid out as in
// mma.sync.
//
//     void start_product(f32 (&sums)[N][4], u64 a, u64 b, bool keep_sums);
//         both lie in shared memory with the inner axis along a row
//     void start_product(f32 (&sums)[N][4], const u32 (&a)[4], u64 b, bool keep_sums);
//         a is in registers, and b lies with its columns along a row
#endif
