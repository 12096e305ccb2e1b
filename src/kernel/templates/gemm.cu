// A product on mma.sync. Convolution is this too: only the holes know how operands lie in memory.
//
// Sizes   ROWS, COLUMNS, and STEPS of 64 along the inner axis
// Tiling  a block computes BM x BN with WARPS_M x WARPS_N x WARPS_K warps
//         a cluster of SPLIT blocks shares the steps
//         STAGES steps fit in shared memory; if RESIDENT, that is all of a block's
// Holes   load_a, load_b  put a run of 8 operands in shared memory; b is constant if CONSTANT_B
//         fetch           reads what the epilogue needs for a run of RUN columns
//         finish          computes and stores that run
constexpr int THREADS = 32 * WARPS_M * WARPS_N * WARPS_K;
constexpr int WM = BM / WARPS_M, WN = BN / WARPS_N;
constexpr int ROW_BYTES = 128, STAGE_BYTES = (BM + BN) * ROW_BYTES;
constexpr int AHEAD = RESIDENT ? STAGES : STAGES - 1;

// Partial sums meet in shared memory, in the block that owns their row, and are added in a fixed order.
// Alone, a block reuses its stages for them; in a cluster they may arrive while it is still multiplying.
constexpr int OWN_ROWS = BM / SPLIT, PITCH = 4 * (BN + 8), PARTIALS = SPLIT * WARPS_K;
constexpr int SUMS_AT = SPLIT > 1 ? (STAGES *STAGE_BYTES) : 0;
constexpr int ROW_RUNS = BN / RUN, TURNS = (OWN_ROWS * ROW_RUNS + THREADS - 1) / THREADS;
constexpr int FETCHED = TURNS < 4 ? TURNS : 4;

// Eight rows hold their runs in eight orders, so that ldmatrix meets no bank conflict.
DEVICE u32 swizzled(int row, int run) {
    return row * ROW_BYTES + ((run ^ (row & 7)) << 4);
}

KERNEL(THREADS) KERNEL_NAME(PARAMETERS) {
    const u32 memory = shared_memory();
    const int thread = threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_n = warp % WARPS_N, warp_m = warp / WARPS_N % WARPS_M, warp_k = warp / (WARPS_N * WARPS_M);
    const u32 tiles_m = (ROWS + BM - 1) / BM, tiles_n = (COLUMNS + BN - 1) / BN;
    const u32 part = blockIdx.x % SPLIT, tile = blockIdx.x / SPLIT;
    const position n0 = (position)(tile % tiles_n) * BN, m0 = (position)(tile / tiles_n % tiles_m) * BM;
    const position batch = tile / tiles_n / tiles_m;
    const int first_step = (u32)STEPS * part / SPLIT, steps = (u32)STEPS * (part + 1) / SPLIT - first_step;

    auto stage_a = [&](int step, int stage) {
#pragma unroll
        for (int i = 0; i < BM; i += THREADS / 8) {
            const int row = i + thread / 8;
            if (BM % (THREADS / 8) == 0 || row < BM)
                load_a(ARGUMENTS, memory + stage * STAGE_BYTES + swizzled(row, thread % 8), m0 + row < ROWS,
                       batch, at_most<position>(m0 + row, ROWS - 1),
                       (position)(first_step + step) * 8 + thread % 8);
        }
    };
    auto stage_b = [&](int step, int stage) {
#pragma unroll
        for (int i = 0; i < BN; i += THREADS / 8) {
            const int row = i + thread / 8;
            if (BN % (THREADS / 8) == 0 || row < BN)
                load_b(ARGUMENTS, memory + stage * STAGE_BYTES + swizzled(BM + row, thread % 8),
                       n0 + row < COLUMNS, batch, at_most<position>(n0 + row, COLUMNS - 1),
                       (position)(first_step + step) * 8 + thread % 8);
        }
    };
    // Calls `use` if this thread has a run of the output at that turn.
    auto with_run = [&](int turn, auto use) {
        const int row = (thread + turn * THREADS) / ROW_RUNS, run = (thread + turn * THREADS) % ROW_RUNS;
        const position m = m0 + part * OWN_ROWS + row, n = n0 / RUN + run;
        if (row < OWN_ROWS && m < ROWS && n * RUN < COLUMNS)
            use(m, n, memory + SUMS_AT + row * PITCH + run * RUN * 4);
    };
    fetched inputs[FETCHED];
    auto fetch_from = [&](int first_turn) {
#pragma unroll
        for (int i = 0; i < FETCHED; i++)
            with_run(first_turn + i,
                     [&](position m, position n, u32) { fetch(ARGUMENTS, inputs[i], batch, m, n); });
    };

#if SPLIT > 1
    cluster_announce();
#endif
    // Weights are on their way while the last kernel is still running.
#pragma unroll
    for (int step = 0; step < AHEAD; step++)
        if (CONSTANT_B && step < steps)
            stage_b(step, step);
    await_previous();
#pragma unroll
    for (int step = 0; step < AHEAD; step++) {
        if (step < steps) {
            if (!CONSTANT_B)
                stage_b(step, step);
            stage_a(step, step);
        }
        commit_copies();
    }
    // A small tile has registers to spare for hiding the epilogue's reads behind the product.
    if (TURNS <= 2)
        fetch_from(0);

    f32 sums[WM / 16][WN / 8][4] = {};
    for (int step = 0, stage = 0; step < steps; step++) {
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (!RESIDENT && step + AHEAD < steps) {
            stage_a(step + AHEAD, stage == 0 ? STAGES - 1 : stage - 1);
            stage_b(step + AHEAD, stage == 0 ? STAGES - 1 : stage - 1);
        }
        commit_copies();
        const u32 at = memory + stage * STAGE_BYTES;
#pragma unroll
        for (int k = 0; k < 4 / WARPS_K; k++) {
            const int run = 2 * (k * WARPS_K + warp_k);
            u32 a[WM / 16][4], b[WN / 16][4];
#pragma unroll
            for (int i = 0; i < WM / 16; i++)
                load_matrices(a[i], at + swizzled(warp_m * WM + 16 * i + lane % 16, run + lane / 16));
#pragma unroll
            for (int j = 0; j < WN / 16; j++)
                load_matrices(b[j], at + swizzled(BM + warp_n * WN + 16 * j + lane % 8 + lane / 16 * 8,
                                                  run + lane / 8 % 2));
#pragma unroll
            for (int i = 0; i < WM / 16; i++)
#pragma unroll
                for (int j = 0; j < WN / 8; j++)
                    multiply(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }

    if (TURNS > 2)
        fetch_from(0);
#if SPLIT > 1
    cluster_wait(); // every block of the cluster has started
#else
    __syncthreads();
#endif
#pragma unroll
    for (int i = 0; i < WM / 8; i++) {
        const int row = warp_m * WM + 8 * i + lane / 4;
        const u32 to = memory + SUMS_AT + ((part * WARPS_K + warp_k) * OWN_ROWS + row % OWN_ROWS) * PITCH +
                       4 * (warp_n * WN + lane % 4 * 2);
#pragma unroll
        for (int j = 0; j < WN / 8; j++) {
            const f32 x = sums[i / 2][j][i % 2 * 2], y = sums[i / 2][j][i % 2 * 2 + 1];
#if SPLIT > 1
            store_in_block(row / OWN_ROWS, to + 32 * j, x, y);
#else
            shared_at<vector<f32, 2>>(to + 32 * j) = {{x, y}};
#endif
        }
    }
#if SPLIT > 1
    cluster_arrive();
    cluster_wait();
#else
    __syncthreads();
#endif

#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += FETCHED) {
        if (turn > 0)
            fetch_from(turn);
#pragma unroll
        for (int i = 0; i < FETCHED; i++)
            with_run(turn + i, [&](position m, position n, u32 from) {
                f32 result[RUN] = {};
#pragma unroll
                for (int partial = 0; partial < PARTIALS; partial++)
                    add_from_shared(result, from + partial * OWN_ROWS * PITCH, 1);
                finish(ARGUMENTS, inputs[i], result, batch, m, n);
            });
    }
}
