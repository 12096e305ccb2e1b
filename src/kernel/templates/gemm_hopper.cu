// A product on wgmma; see product.cuh. GROUPS of four warps multiply, and the other warps drive the copy
// engine. All of them share the epilogue.
//
// Tiling  a group takes TILES x 64 rows and all the columns; if SWAP, the other way round, so that few rows
// waste little
//         a stage is DEPTH steps, and STAGES fit in shared memory; if RESIDENT, that is all of a block's
// Holes   load_a, load_b  start copying one step of a tile; b is constant if CONSTANT_B
constexpr int NARROW = SWAP ? BM : BN, PLANE_BYTES = (BM + BN) * ROW_BYTES,
              STAGE_BYTES = DEPTH * PLANES * PLANE_BYTES;
// A tensor core truncates its sums. Where that would show, they are added up outside it after each stage.
constexpr bool DRAINS = PLANES == 3;
constexpr int LOADERS = THREADS / 32 - 4 * GROUPS;

KERNEL(THREADS, BLOCKS) KERNEL_NAME(MAP_PARAMETER(map_a), MAP_PARAMETER(map_b), KERNEL_PARAMETERS) {
    const tile t = own_tile(ARGUMENTS);
    const int lane = threadIdx.x % 32, warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    const int loader = warp - 4 * GROUPS, rounds = t.steps / DEPTH;
    const u32 full = t.memory + BARRIERS_AT + 8, empty = full + 8 * STAGES;
    const int group = GROUPS > 1 ? warp / 4 : 0;

    auto load = [&](int round, int stage, bool a, bool b) {
#pragma unroll
        for (int i = 0; i < DEPTH * PLANES; i++) {
            const u32 to = t.memory + stage * STAGE_BYTES + i * PLANE_BYTES;
            const int step = t.first_step + round * DEPTH + i / PLANES;
            if (b)
                load_b(ARGUMENTS, map_b, to + BM * ROW_BYTES, full + 8 * stage, i % PLANES, t.batch, t.n0,
                       step);
            if (a)
                load_a(ARGUMENTS, map_a, to, full + 8 * stage, i % PLANES, t.batch, t.m0, step);
        }
    };

    // Each loader has stages of its own. Their weights are on their way while the last kernel is still
    // running.
    if (loader >= 0 && elected()) {
        prefetch_map(loader % 2 ? map_b : map_a);
        if (loader == 0)
            expect_partial_sums(t);
#pragma unroll 1
        for (int stage = loader; stage < STAGES; stage += LOADERS) {
            barrier_init(full + 8 * stage, 1);
            barrier_init(empty + 8 * stage, 4 * GROUPS);
        }
        barriers_publish();
#pragma unroll 1
        for (int stage = loader; stage < at_most(STAGES, rounds); stage += LOADERS) {
            barrier_expect(full + 8 * stage, STAGE_BYTES);
            load(stage, stage, false, CONSTANT_B);
        }
    }
    __syncthreads();
#if SPLIT > 1
    cluster_arrive();
#endif
    AWAIT_PREVIOUS();

    if (loader >= 0 && elected()) {
#pragma unroll 1
        for (int stage = loader; stage < at_most(STAGES, rounds); stage += LOADERS)
            load(stage, stage, true, !CONSTANT_B);
#pragma unroll 1
        for (int lap = 1; !RESIDENT && lap * STAGES < rounds; lap++)
#pragma unroll 1
            for (int stage = loader; stage < at_most(STAGES, rounds - lap * STAGES); stage += LOADERS) {
                barrier_wait(empty + 8 * stage, ~lap & 1);
                barrier_expect(full + 8 * stage, STAGE_BYTES);
                load(lap * STAGES + stage, stage, true, true);
            }
    }
    __syncwarp();
    prepare_rows<(LOADERS > 1 ? 128 * GROUPS : 0)>(ARGUMENTS, t);
    epilogue_inputs inputs;
    if (FETCHED == TURNS)
        fetch_turns(ARGUMENTS, t, inputs, 0);

    f32 sums[TILES][NARROW / 8][4] = {};
    if (loader < 0) {
        const u32 wide = (SWAP ? BM : 0) * ROW_BYTES + group * TILES * 64 * ROW_BYTES,
                  narrow = SWAP ? 0 : BM * ROW_BYTES;
        f32 orders[TILES][PLANES][NARROW / 8][4];
#pragma unroll 1
        for (int round = 0, stage = 0, last = 0, lap = 0; round < rounds; round++) {
            barrier_wait(full + 8 * stage, lap & 1);
            const u64 at = matrix_at(t.memory + stage * STAGE_BYTES);
            begin_products();
#pragma unroll
            for (int k = 0; k < 4 * DEPTH; k++)
#pragma unroll
                for (int i = 0; i < TILES; i++) {
                    auto planes_at = [&](u32 start) {
                        return [=](int plane) {
                            return at + ((start + (k / 4 * PLANES + plane) * PLANE_BYTES + k % 4 * 32) >> 4);
                        };
                    };
                    start_planes(orders[i], planes_at(wide + i * 64 * ROW_BYTES), planes_at(narrow),
                                 k > 0 || (!DRAINS && round > 0), round + k > 0);
                }
            commit_products();
            if (DRAINS || !RESIDENT)
                await_products<DRAINS ? 0 : 1>();
            if (!RESIDENT && (DRAINS || round > 0) && lane == 0)
                barrier_arrive(empty + 8 * (DRAINS ? stage : last));
#pragma unroll
            for (int i = 0; i < TILES && DRAINS; i++) {
                pin(orders[i][0]);
#pragma unroll
                for (int k = 0; k < NARROW / 2; k++)
                    sums[i][k / 4][k % 4] += orders[i][0][k / 4][k % 4];
            }
            last = stage++;
            lap += stage == STAGES;
            stage = stage == STAGES ? 0 : stage;
        }
        await_products<0>();
#pragma unroll
        for (int i = 0; i < TILES; i++) {
            pin_planes(orders[i]);
#pragma unroll
            for (int k = 0; k < NARROW / 2; k++) {
                f32 &sum = sums[i][k / 4][k % 4];
                sum = joined(
                    [&](int order) { return DRAINS && !order ? sum : orders[i][order][k / 4][k % 4]; });
            }
        }
    }

    if (FETCHED < TURNS)
        fetch_turns(ARGUMENTS, t, inputs, 0);
    before_partial_sums();
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
#pragma unroll
        for (int j = 0; j < NARROW / 8; j++) {
            const int along_wide = (group * TILES + i / 2) * 64 + warp % 4 * 16 + i % 2 * 8 + lane / 4;
            const int along_narrow = 8 * j + lane % 4 * 2;
            const f32 *pair = &sums[i / 2][j][i % 2 * 2];
            if (loader < 0 && SWAP) {
                put_sums(t, 0, along_narrow, along_wide, pair[0]);
                put_sums(t, 0, along_narrow + 1, along_wide, pair[1]);
            } else if (loader < 0) {
                put_sums(t, 0, along_wide, along_narrow, pair[0], pair[1]);
            }
        }
    finish_tile(ARGUMENTS, t, inputs);
}
