// A product on wgmma with one tile to a block; see stages.cuh and sums.cuh. The warps that do not multiply
// drive the copy engine, each for stages of its own. All of them share the epilogue.
constexpr int LOADERS = THREADS / 32 - 4 * GROUPS;

KERNEL(THREADS, BLOCKS) KERNEL_NAME(MAP_PARAMETER(map_a), MAP_PARAMETER(map_b), KERNEL_PARAMETERS) {
    const tile t = own_tile(ARGUMENTS, shared_memory(), blockIdx.x);
    const int lane = threadIdx.x % 32, warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    const int loader = warp - 4 * GROUPS, rounds = t.steps / DEPTH, group = GROUPS > 1 ? warp / 4 : 0;

    if (loader >= 0 && elected()) {
        prefetch_map(loader % 2 ? map_b : map_a);
        if (loader == 0)
            expect_partial_sums(t);
        open_stages(ARGUMENTS, map_a, map_b, t, loader, LOADERS);
    }
    __syncthreads();
#if SPLIT > 1
    cluster_arrive();
#endif
    AWAIT_PREVIOUS();

    if (loader >= 0 && elected()) {
        fill_stages(ARGUMENTS, map_a, map_b, t, loader, LOADERS);
#pragma unroll 1
        for (u32 lap = 1; !RESIDENT && lap * STAGES < rounds; lap++)
#pragma unroll 1
            for (u32 stage = loader; stage < at_most<u32>(STAGES, rounds - lap * STAGES); stage += LOADERS)
                refill_stage(ARGUMENTS, map_a, map_b, t, lap * STAGES + stage, {stage, lap});
    }
    __syncwarp();
    // By warps that would otherwise wait: for the product if they can, or else for its first stage.
    if (RESIDENT && LOADERS > 1)
        prepare_rows<128 * GROUPS, 32 * LOADERS>(ARGUMENTS, t);
    else
        prepare_rows<0, 128 * GROUPS>(ARGUMENTS, t);
    epilogue_inputs inputs;
    if (FETCHES_EARLY)
        fetch_first(ARGUMENTS, t, inputs);

    f32 sums[TILES][NARROW / 8][4] = {};
    if (loader < 0)
        multiply_stages(sums, t, group, {}, [] {});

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
    if (!FETCHES_EARLY)
        fetch_first(ARGUMENTS, t, inputs);
    finish_tile(ARGUMENTS, t, inputs);
}
