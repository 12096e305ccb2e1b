// softmax(score(Q K)) V on mma.sync, in one pass over the keys with a running maximum and sum.
//
// Sizes   ROWS, KEYS, COLUMNS; HEAD and VALUE are the lengths of a query and a value, rounded up to 16
// Tiling  a block has WARPS_M x WARPS_K warps, and those that share rows merge their results at the end
//         a warp takes TILES x 16 rows, and WARP_KEYS keys a step
//         STAGES steps fit in shared memory
// Holes   load_a, load_b, load_v  put a run of 8 elements of a query, key or value in shared memory
//         score                   scales and masks one product; SCALE is defined if it only scales
//         fetch, finish           the epilogue for a run of RUN columns
//         ZERO_IF_MASKED          a row whose softmax is NaN gives zeros
constexpr int THREADS = 32 * WARPS_M * WARPS_K;
constexpr int BLOCK_ROWS = 16 * TILES * WARPS_M, STEP_KEYS = WARP_KEYS * WARPS_K;
// The 16 spare bytes in a row keep ldmatrix free of bank conflicts.
constexpr int HEAD_PITCH = 2 * HEAD + 16, VALUE_PITCH = 2 * VALUE + 16;
constexpr int KEYS_AT = BLOCK_ROWS * HEAD_PITCH, STAGE_BYTES = STEP_KEYS * (HEAD_PITCH + VALUE_PITCH);
// At the end the same memory holds each warp's rows as floats, each followed by its maximum and sum.
constexpr int SUM_PITCH = 4 * (VALUE + 8);
constexpr f32 LOG2_E = 1.44269504f;
#define NEGATIVE_INFINITY __uint_as_float(0xff800000u)

// While every score so far is minus infinity, subtracting their maximum would give NaN.
DEVICE f32 finite_or_zero(f32 maximum) {
    return maximum == NEGATIVE_INFINITY ? 0 : maximum;
}

// Calls load(to, valid, row, run) for each run of COUNT rows of LENGTH elements, from row `first` of `total`.
template <int COUNT, int LENGTH, class Load>
DEVICE void stage_rows(u32 to, position first, position total, Load load) {
    constexpr int RUNS = LENGTH / 8;
#pragma unroll
    for (int i = 0; i < COUNT * RUNS; i += THREADS) {
        const int row = (i + threadIdx.x) / RUNS, run = (i + threadIdx.x) % RUNS;
        if (COUNT * RUNS % THREADS == 0 || row < COUNT)
            load(to + row * (2 * LENGTH + 16) + 16 * run, first + row < total,
                 at_most<position>(first + row, total - 1), run);
    }
}

KERNEL(THREADS) KERNEL_NAME(PARAMETERS) {
    const u32 memory = shared_memory();
    const int lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % WARPS_M,
              warp_k = threadIdx.x / 32 / WARPS_M;
    const u32 tiles = (ROWS + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const position m0 = (position)(blockIdx.x % tiles) * BLOCK_ROWS, batch = blockIdx.x / tiles;
    const int steps = (KEYS + STEP_KEYS - 1) / STEP_KEYS, warp_row = warp_m * TILES * 16;

    auto stage = [&](int step) {
        const u32 at = memory + KEYS_AT + step % STAGES * STAGE_BYTES;
        stage_rows<STEP_KEYS, HEAD>(at, (position)step * STEP_KEYS, KEYS,
                                    [&](u32 to, bool valid, position key, int run) {
                                        load_b(ARGUMENTS, to, valid, batch, key, run);
                                    });
        stage_rows<STEP_KEYS, VALUE>(at + STEP_KEYS * HEAD_PITCH, (position)step * STEP_KEYS, KEYS,
                                     [&](u32 to, bool valid, position key, int run) {
                                         load_v(ARGUMENTS, to, valid, batch, key, run);
                                     });
    };

    await_previous();
    stage_rows<BLOCK_ROWS, HEAD>(memory, m0, ROWS, [&](u32 to, bool valid, position row, int run) {
        load_a(ARGUMENTS, to, valid, batch, row, run);
    });
    stage(0);
    commit_copies();

    // A lane holds two rows of each tile: [2 * tile] is row lane / 4, and [2 * tile + 1] is eight further
    // down.
    u32 queries[TILES][HEAD / 16][4];
    f32 out[TILES][VALUE / 8][4] = {}, maximum[2 * TILES], sum[2 * TILES] = {};
#pragma unroll
    for (int r = 0; r < 2 * TILES; r++)
        maximum[r] = NEGATIVE_INFINITY;

    for (int step = 0; step < steps; step++) {
        await_copies<0>();
        __syncthreads();
        if (STAGES > 1 && step + 1 < steps)
            stage(step + 1);
        commit_copies();
        if (step == 0) {
#pragma unroll
            for (int t = 0; t < TILES; t++)
#pragma unroll
                for (int k = 0; k < HEAD / 16; k++)
                    load_matrices(queries[t][k], memory + (warp_row + 16 * t + lane % 16) * HEAD_PITCH +
                                                     32 * k + lane / 16 * 16);
        }
        const position key0 = (position)step * STEP_KEYS + warp_k * WARP_KEYS;
        if (key0 >= KEYS)
            continue;
        const u32 at = memory + KEYS_AT + step % STAGES * STAGE_BYTES;
        const u32 keys =
            at + (warp_k * WARP_KEYS + lane % 8 + lane / 16 * 8) * HEAD_PITCH + lane / 8 % 2 * 16;
        const u32 values =
            at + STEP_KEYS * HEAD_PITCH + (warp_k * WARP_KEYS + lane % 16) * VALUE_PITCH + lane / 16 * 16;

        f32 s[TILES][WARP_KEYS / 8][4] = {};
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++)
#pragma unroll
            for (int j = 0; j < WARP_KEYS / 16; j++) {
                u32 b[4];
                load_matrices(b, keys + 16 * j * HEAD_PITCH + 32 * k);
#pragma unroll
                for (int t = 0; t < TILES; t++) {
                    multiply(s[t][2 * j], queries[t][k], b[0], b[1]);
                    multiply(s[t][2 * j + 1], queries[t][k], b[2], b[3]);
                }
            }

        // Calls change(s, r, key) on each of this lane's scores.
        auto each_score = [&](auto change) {
#pragma unroll
            for (int r = 0; r < 2 * TILES; r++)
#pragma unroll
                for (int j = 0; j < WARP_KEYS / 4; j++)
                    change(s[r / 2][j / 2][r % 2 * 2 + j % 2], r, key0 + j / 2 * 8 + lane % 4 * 2 + j % 2);
        };
        auto scored = [&](f32 x, int r, position key) {
#ifdef SCALE
            return x; // it is folded into the exponent
#else
            return score(ARGUMENTS, x, batch, at_most<position>(m0 + warp_row + 8 * r + lane / 4, ROWS - 1),
                         key);
#endif
        };
        if (key0 + WARP_KEYS <= KEYS)
            each_score([&](f32 &x, int r, position key) { x = scored(x, r, key); });
        else
            each_score(
                [&](f32 &x, int r, position key) { x = key < KEYS ? scored(x, r, key) : NEGATIVE_INFINITY; });

#ifdef SCALE
        auto weight = [](f32 x, f32 top) {
            return quick_exp2(x * (SCALE * LOG2_E) - top * (SCALE * LOG2_E));
        };
#else
        // Subtracting first keeps a mask of -3.4e38 from overflowing.
        auto weight = [](f32 x, f32 top) { return quick_exp2((x - top) * LOG2_E); };
#endif
        f32 top[2 * TILES];
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++)
            top[r] = maximum[r];
        each_score([&](f32 &x, int r, position) { top[r] = fmaxf(top[r], x); });
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++) {
            top[r] = fmaxf(top[r], SHUFFLE(top[r], 1));
            top[r] = fmaxf(top[r], SHUFFLE(top[r], 2));
            const f32 shrink = weight(maximum[r] - finite_or_zero(top[r]), 0);
            maximum[r] = top[r];
            top[r] = finite_or_zero(top[r]);
            sum[r] *= shrink;
#pragma unroll
            for (int j = 0; j < VALUE / 4; j++)
                out[r / 2][j / 2][r % 2 * 2 + j % 2] *= shrink;
        }
        each_score([&](f32 &x, int r, position) { sum[r] += x = weight(x, top[r]); });

#pragma unroll
        for (int k = 0; k < WARP_KEYS / 16; k++) {
            u32 p[TILES][4];
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++)
                p[i / 4][i % 4] = pack_pair(s[i / 4][2 * k + i / 2 % 2][i % 2 * 2],
                                            s[i / 4][2 * k + i / 2 % 2][i % 2 * 2 + 1]);
#pragma unroll
            for (int j = 0; j < VALUE / 16; j++) {
                u32 b[4];
                load_matrices_transposed(b, values + 16 * k * VALUE_PITCH + 32 * j);
#pragma unroll
                for (int t = 0; t < TILES; t++) {
                    multiply(out[t][2 * j], p[t], b[0], b[1]);
                    multiply(out[t][2 * j + 1], p[t], b[2], b[3]);
                }
            }
        }
    }

    __syncthreads();
#pragma unroll
    for (int r = 0; r < 2 * TILES; r++) {
        const u32 to = memory + (warp_k * BLOCK_ROWS + warp_row + 8 * r + lane / 4) * SUM_PITCH;
#pragma unroll
        for (int j = 0; j < VALUE / 8; j++)
            shared_at<vector<f32, 2>>(to + 32 * j + lane % 4 * 8) = {
                {out[r / 2][j][r % 2 * 2], out[r / 2][j][r % 2 * 2 + 1]}};
        sum[r] += SHUFFLE(sum[r], 1);
        sum[r] += SHUFFLE(sum[r], 2);
#ifdef SCALE
        maximum[r] *= SCALE;
#endif
        if (lane % 4 == 0)
            shared_at<vector<f32, 2>>(to + 4 * VALUE) = {{maximum[r], sum[r]}};
    }
    __syncthreads();

    constexpr int ROW_RUNS = COLUMNS / RUN;
    for (int i = threadIdx.x; i < BLOCK_ROWS * ROW_RUNS && m0 + i / ROW_RUNS < ROWS; i += THREADS) {
        const int row = i / ROW_RUNS, run = i % ROW_RUNS;
        fetched inputs;
        fetch(ARGUMENTS, inputs, batch, m0 + row, run);
        vector<f32, 2> partial[WARPS_K];
        f32 top = NEGATIVE_INFINITY, total = 0, result[RUN] = {};
#pragma unroll
        for (int k = 0; k < WARPS_K; k++) {
            partial[k] = shared_at<vector<f32, 2>>(memory + (k * BLOCK_ROWS + row) * SUM_PITCH + 4 * VALUE);
            top = fmaxf(top, partial[k].lanes[0]);
        }
#pragma unroll
        for (int k = 0; k < WARPS_K; k++) {
            const f32 share = quick_exp2((partial[k].lanes[0] - finite_or_zero(top)) * LOG2_E);
            total += share * partial[k].lanes[1];
            add_from_shared(result, memory + (k * BLOCK_ROWS + row) * SUM_PITCH + 4 * RUN * run, share);
        }
        const f32 scale = __fdividef(1, total);
#pragma unroll
        for (int k = 0; k < RUN; k++)
            result[k] = ZERO_IF_MASKED && !(total > 0) ? 0 : result[k] * scale;
        finish(ARGUMENTS, inputs, result, batch, m0 + row, run);
    }
}
