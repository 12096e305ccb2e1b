// Attention on wgmma; see softmax.cuh. Groups of four warps go through the keys at their own pace, so that
// one's exponentials hide behind another's products. One more warp drives the copy engine.
//
// Tiling  STAGES blocks of WARP_KEYS keys fit in shared memory, a multiple of WARPS_K
//         barriers lie at BARRIERS_AT
// Holes   load_a, load_b, load_v  start copying 64 elements of some queries, keys or values
constexpr int ROW_BYTES = 128, BOX_BYTES = WARP_KEYS * ROW_BYTES, QUERY_BOX_BYTES = BLOCK_ROWS * ROW_BYTES;
constexpr int HEAD_BOXES = HEAD / 64, VALUE_BOXES = VALUE / 64; // in a plane
constexpr int KEYS_AT = PLANES * HEAD_BOXES * QUERY_BOX_BYTES, KEY_BYTES = PLANES * HEAD_BOXES * BOX_BYTES,
              VALUE_BYTES = PLANES * VALUE_BOXES * BOX_BYTES;

DEVICE void multiply_keys(f32 (&s)[WARP_KEYS / 8][4], u64 queries, u64 keys) {
    f32 orders[PLANES][WARP_KEYS / 8][4];
    begin_products();
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++)
        start_planes(
            orders,
            [&](int i) { return queries + (((i * HEAD_BOXES + k / 4) * QUERY_BOX_BYTES + k % 4 * 32) >> 4); },
            [&](int i) { return keys + (((i * HEAD_BOXES + k / 4) * BOX_BYTES + k % 4 * 32) >> 4); }, k > 0,
            k > 0);
    commit_products();
    await_products<0>();
    pin_planes(orders);
    join_planes(s, orders, [](f32 &x, f32 sum) { x = sum; });
}

// With planes the sums are added up outside the tensor core, whose truncation would build up.
DEVICE void multiply_values(f32 (&out)[1][VALUE / 8][4], const fragment (&weights)[WARP_KEYS / 16],
                            u64 values) {
#if PLANES > 1
    f32 orders[PLANES][VALUE / 8][4];
#else
    auto &orders = out;
    pin_planes(orders);
#endif
    begin_products();
#pragma unroll
    for (int k = 0; k < WARP_KEYS / 16; k++)
        start_planes(
            orders, [&](int i) -> auto & { return weights[k].planes[i]; },
            [&](int i) { return values + ((i * VALUE_BOXES * BOX_BYTES + 16 * k * ROW_BYTES) >> 4); },
            PLANES == 1 || k > 0, k > 0);
    commit_products();
    await_products<0>();
    pin_planes(orders);
    if (PLANES > 1)
        join_planes(out[0], orders, [](f32 &x, f32 sum) { x += sum; });
}

KERNEL(THREADS, BLOCKS)
KERNEL_NAME(MAP_PARAMETER(map_a), MAP_PARAMETER(map_b), MAP_PARAMETER(map_v), KERNEL_PARAMETERS) {
    const u32 memory = shared_memory(), queries_full = memory + BARRIERS_AT;
    const u32 keys_full = queries_full + 8, values_full = keys_full + 8 * STAGES,
              empty = values_full + 8 * STAGES;
    const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0),
              blocks = (KEYS + WARP_KEYS - 1) / WARP_KEYS;
    const bool loads = warp == WARPS_M * WARPS_K;
    rows r;
    start_rows(ARGUMENTS, r, warp);
    if (loads && elected()) {
        prefetch_map(map_a);
        prefetch_map(map_b);
        prefetch_map(map_v);
#pragma unroll 1
        for (int i = 0; i <= 3 * STAGES; i++)
            barrier_init(queries_full + 8 * i, i > 2 * STAGES ? WARPS_M : 1);
        barriers_publish();
    }
    __syncthreads();
    AWAIT_PREVIOUS();

    if (loads && elected()) {
        barrier_expect(queries_full, KEYS_AT);
#pragma unroll
        for (int k = 0; k < PLANES * HEAD_BOXES; k++)
            load_a(ARGUMENTS, map_a, memory + k * QUERY_BOX_BYTES, queries_full, k / HEAD_BOXES, r.batch,
                   r.first, k % HEAD_BOXES);
#pragma unroll 1
        for (u32 block = 0; block < blocks; block++) {
            const u32 stage = block % STAGES, to = memory + KEYS_AT + stage * (KEY_BYTES + VALUE_BYTES);
            if (block >= STAGES)
                barrier_wait(empty + 8 * stage, ~(block / STAGES) & 1);
            barrier_expect(keys_full + 8 * stage, KEY_BYTES);
#pragma unroll
            for (int k = 0; k < PLANES * HEAD_BOXES; k++)
                load_b(ARGUMENTS, map_b, to + k * BOX_BYTES, keys_full + 8 * stage, k / HEAD_BOXES, r.batch,
                       (position)block * WARP_KEYS, k % HEAD_BOXES);
            barrier_expect(values_full + 8 * stage, VALUE_BYTES);
#pragma unroll
            for (int k = 0; k < PLANES * VALUE_BOXES; k++)
                load_v(ARGUMENTS, map_v, to + KEY_BYTES + k * BOX_BYTES, values_full + 8 * stage,
                       k / VALUE_BOXES, r.batch, (position)block * WARP_KEYS, k % VALUE_BOXES);
        }
    }
    __syncwarp();

    if (r.warp_k < WARPS_K) {
        const u64 queries = matrix_at(memory + r.warp_row / 64 * 64 * ROW_BYTES);
        barrier_wait(queries_full, 0);
#pragma unroll 1
        for (u32 block = r.warp_k; block < blocks; block += WARPS_K) {
            const u32 stage = block % STAGES, parity = block / STAGES & 1,
                      at = memory + KEYS_AT + stage * (KEY_BYTES + VALUE_BYTES);
            f32 s[1][WARP_KEYS / 8][4];
            barrier_wait(keys_full + 8 * stage, parity);
            multiply_keys(s[0], queries, matrix_at(at));
            weigh(ARGUMENTS, r, s, (position)block * WARP_KEYS);
            fragment weights[WARP_KEYS / 16];
#pragma unroll
            for (int k = 0; k < WARP_KEYS / 16; k++)
                weights[k] = packed_weights(s[0][2 * k], s[0][2 * k + 1]);
            barrier_wait(values_full + 8 * stage, parity);
            multiply_values(r.out, weights, matrix_at(at + KEY_BYTES, BOX_BYTES));
            if (threadIdx.x % 32 == 0)
                barrier_arrive(empty + 8 * stage);
        }
    }
    finish_rows(ARGUMENTS, r, memory);
}
