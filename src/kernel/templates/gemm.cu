// A product on mma.sync; see sums.cuh. Convolution is this too: only the holes know how operands lie in
// memory.
//
// Tiling  a block has WARPS_M x WARPS_N x WARPS_K warps
//         STAGES steps fit in shared memory; if RESIDENT, that is all of a block's
// Holes   load_a, load_b  put a run of 16 bytes of operands in shared memory; b is constant if CONSTANT_B
//         A_ACROSS and B_ACROSS say that neighbouring lanes should take neighbouring rows, not runs
constexpr int WM = BM / WARPS_M, WN = BN / WARPS_N, PLANE_BYTES = (BM + BN) * ROW_BYTES,
              STAGE_BYTES = PLANES * PLANE_BYTES;
constexpr int AHEAD = RESIDENT ? STAGES : STAGES - 1;

// Eight rows hold their runs in eight orders, so that ldmatrix meets no bank conflict.
DEVICE u32 swizzled(int row, int run) {
    return row * ROW_BYTES + ((run ^ (row & 7)) << 4);
}

KERNEL(THREADS, BLOCKS) KERNEL_NAME(KERNEL_PARAMETERS) {
    const tile t = own_tile(ARGUMENTS, shared_memory(), blockIdx.x);
    const int thread = threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_n = warp % WARPS_N, warp_m = warp / WARPS_N % WARPS_M, warp_k = warp / (WARPS_N * WARPS_M);

    // `count` rows of the stage from `first_row` on are those of the operand from `first` on.
    auto stage_rows = [&](auto load, int count, bool across, int first_row, position first, position total,
                          int step, int stage) {
#pragma unroll
        for (int i = 0; i < 8 * count; i += THREADS) {
            const int row = across ? (u32)(i + thread) % count : i / 8 + thread / 8;
            const int run = across ? (u32)(i + thread) / count : thread % 8;
#pragma unroll
            for (int plane = 0; plane < PLANES && (8 * count % THREADS == 0 || i + thread < 8 * count);
                 plane++)
                load(t.memory + stage * STAGE_BYTES + plane * PLANE_BYTES + swizzled(first_row + row, run),
                     first + row < total, plane, t.batch, at_most<position>(first + row, total - 1),
                     (position)(t.first_step + step) * 8 + run);
        }
    };
    auto stage_a = [&](int step, int stage) {
        stage_rows([&](auto... where) { load_a(ARGUMENTS, where...); }, BM, A_ACROSS, 0, t.m0, ROWS, step,
                   stage);
    };
    auto stage_b = [&](int step, int stage) {
        stage_rows([&](auto... where) { load_b(ARGUMENTS, where...); }, BN, B_ACROSS, BM, t.n0, COLUMNS, step,
                   stage);
    };

#if SPLIT > 1
    if (thread == 0) {
        expect_partial_sums(t);
        barriers_publish();
    }
    cluster_arrive();
#endif
    // Weights are on their way while the last kernel is still running.
#pragma unroll
    for (int step = 0; step < AHEAD; step++)
        if (CONSTANT_B && step < t.steps)
            stage_b(step, step);
    AWAIT_PREVIOUS();
#pragma unroll
    for (int step = 0; step < AHEAD; step++) {
        if (step < t.steps) {
            if (!CONSTANT_B)
                stage_b(step, step);
            stage_a(step, step);
        }
        commit_copies();
    }
    prepare_rows<0, THREADS>(ARGUMENTS, t);
    epilogue_inputs inputs;
    if (FETCHES_EARLY)
        fetch_first(ARGUMENTS, t, inputs);

    f32 sums[WM / 16][WN / 8][4] = {};
#pragma unroll 1
    for (int step = 0, stage = 0; step < t.steps; step++) {
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (!RESIDENT && step + AHEAD < t.steps) {
            stage_a(step + AHEAD, stage == 0 ? STAGES - 1 : stage - 1);
            stage_b(step + AHEAD, stage == 0 ? STAGES - 1 : stage - 1);
        }
        commit_copies();
        const u32 at = t.memory + stage * STAGE_BYTES;
#pragma unroll
        for (int k = 0; k < 4 / WARPS_K; k++) {
            const int run = 2 * (k * WARPS_K + warp_k);
            fragment a[WM / 16], b[WN / 16];
#pragma unroll
            for (int i = 0; i < WM / 16; i++)
                a[i] = load_fragment(at + swizzled(warp_m * WM + 16 * i + lane % 16, run + lane / 16),
                                     PLANE_BYTES);
#pragma unroll
            for (int j = 0; j < WN / 16; j++)
                b[j] = load_fragment(
                    at + swizzled(BM + warp_n * WN + 16 * j + lane % 8 + lane / 16 * 8, run + lane / 8 % 2),
                    PLANE_BYTES);
#pragma unroll
            for (int i = 0; i < WM / 16; i++)
#pragma unroll
                for (int j = 0; j < WN / 8; j++)
                    multiply_add(sums[i][j], a[i], b[j / 2], j % 2);
        }
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }

    before_partial_sums();
#pragma unroll
    for (int i = 0; i < WM / 16; i++)
#pragma unroll
        for (int j = 0; j < WN / 8; j++) {
            const int row = warp_m * WM + 16 * i + lane / 4, column = warp_n * WN + 8 * j + lane % 4 * 2;
            put_sums(t, warp_k, row, column, sums[i][j][0], sums[i][j][1]);
            put_sums(t, warp_k, row + 8, column, sums[i][j][2], sums[i][j][3]);
        }
    if (!FETCHES_EARLY)
        fetch_first(ARGUMENTS, t, inputs);
    finish_tile(ARGUMENTS, t, inputs);
}
