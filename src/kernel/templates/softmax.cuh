// What the two attention templates share: softmax(score(Q K)) V in one pass over the keys, with a running
// maximum and sum.
//
// Sizes   ROWS, KEYS, COLUMNS; HEAD and VALUE are the lengths of a query and a value, padded with zeros
// Tiling  WARPS_M x WARPS_K warps of a block of THREADS compute, and those that share rows merge their
// results at the end
//         a warp takes TILES x 16 rows, and WARP_KEYS keys a step
// Holes   score           scales and masks one product; SCALE is defined if it only scales
//         fetch_column, fetch, finish   the epilogue for a run of RUN columns
//         ZERO_IF_MASKED  a row whose softmax is NaN gives zeros
constexpr int BLOCK_ROWS = 16 * TILES * WARPS_M, STEP_KEYS = WARP_KEYS * WARPS_K;
// At the end shared memory holds each warp's rows as floats, each followed by its maximum and sum.
constexpr int SUM_PITCH = 4 * (VALUE + 8);
constexpr f32 LOG2_E = 1.44269504f;
#define NEGATIVE_INFINITY __uint_as_float(0xff800000u)

// A lane holds two rows of each tile: [2 * tile] is row lane / 4, and [2 * tile + 1] is eight further down.
struct rows {
    position batch, first; // of the block
    int warp_row, warp_k;
    f32 out[TILES][VALUE / 8][4], maximum[2 * TILES], sum[2 * TILES];
};

DEVICE void start_rows(PARAMETERS, rows &r, int warp) {
    const u32 blocks = (ROWS + BLOCK_ROWS - 1) / BLOCK_ROWS;
    r = {(position)(blockIdx.x / blocks), (position)(blockIdx.x % blocks) * BLOCK_ROWS,
         warp % WARPS_M * TILES * 16, warp / WARPS_M};
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
        r.maximum[i] = NEGATIVE_INFINITY;
}

// While every score so far is minus infinity, subtracting their maximum would give NaN.
DEVICE f32 finite_or_zero(f32 maximum) {
    return maximum == NEGATIVE_INFINITY ? 0 : maximum;
}

DEVICE f32 weight(f32 x, f32 top) {
#ifdef SCALE
    return quick_exp2(x * (SCALE * LOG2_E) - top * (SCALE * LOG2_E));
#else
    return quick_exp2((x - top) * LOG2_E); // subtracting first keeps a mask of -3.4e38 from overflowing
#endif
}

// Turns the products with the keys from `key0` on into weights, and rescales what has been summed so far to
// suit them.
DEVICE void weigh(PARAMETERS, rows &r, f32 (&s)[TILES][WARP_KEYS / 8][4], position key0) {
    const int lane = threadIdx.x % 32;
    // Calls change(score, row, key) on each of this lane's.
    auto each_score = [&](auto change) {
#pragma unroll
        for (int j = 0; j < WARP_KEYS / 4; j++)
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                change(s[i / 2][j / 2][i % 2 * 2 + j % 2], i, key0 + j / 2 * 8 + lane % 4 * 2 + j % 2);
    };
#ifndef SCALE
    each_score([&](f32 &x, int i, position key) {
        x = score(ARGUMENTS, x, r.batch, at_most<position>(r.first + r.warp_row + 8 * i + lane / 4, ROWS - 1),
                  KEYS % WARP_KEYS == 0 ? key : at_most<position>(key, KEYS - 1));
    });
#endif
    if (KEYS % WARP_KEYS != 0 && key0 + WARP_KEYS > KEYS)
        each_score([&](f32 &x, int, position key) { x = key < KEYS ? x : NEGATIVE_INFINITY; });

    f32 top[2 * TILES];
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
        top[i] = r.maximum[i];
    each_score([&](f32 &x, int i, position) { top[i] = fmaxf(top[i], x); });
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        top[i] = fmaxf(top[i], SHUFFLE(top[i], 1));
        top[i] = fmaxf(top[i], SHUFFLE(top[i], 2));
        const f32 shrink = weight(r.maximum[i] - finite_or_zero(top[i]), 0);
        r.maximum[i] = top[i];
        top[i] = finite_or_zero(top[i]);
        if (KEYS <= STEP_KEYS)
            continue;
        r.sum[i] *= shrink;
#pragma unroll
        for (int j = 0; j < VALUE / 4; j++)
            r.out[i / 2][j / 2][i % 2 * 2 + j % 2] *= shrink;
    }
#ifdef SCALE
    // Scaling the maximum on its own rounds it, which would show if it were huge.
    f32 most = 0;
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
        most = fmaxf(most, fabsf(top[i]));
    if (__builtin_expect(most > 4096 / SCALE, 0)) {
        each_score([&](f32 &x, int i, position) { x -= top[i]; });
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            top[i] = 0;
    }
#endif
    each_score([&](f32 &x, int i, position) { r.sum[i] += x = weight(x, top[i]); });
}

// The weights of 16 keys as a first operand.
DEVICE fragment packed_weights(const f32 (&left)[4], const f32 (&right)[4]) {
    fragment f;
#pragma unroll
    for (int word = 0; word < 4; word++) {
        f32 low = (word < 2 ? left : right)[word % 2 * 2], high = (word < 2 ? left : right)[word % 2 * 2 + 1];
#pragma unroll
        for (int i = 0; i < PLANES; i++) {
            const u32 pair = f.planes[i][word] = pack_pair(low, high);
            low = (low - __uint_as_float(pair << 16)) * 256;
            high = (high - __uint_as_float(pair & 0xffff0000u)) * 256;
        }
    }
    return f;
}

// Every thread of the block comes here.
DEVICE void finish_rows(PARAMETERS, rows &r, u32 memory) {
    const int lane = threadIdx.x % 32;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * TILES && r.warp_k < WARPS_K; i++) {
        const u32 to = memory + (r.warp_k * BLOCK_ROWS + r.warp_row + 8 * i + lane / 4) * SUM_PITCH;
#pragma unroll
        for (int j = 0; j < VALUE / 8; j++)
            shared_at<vector<f32, 2>>(to + 32 * j + lane % 4 * 8) = {
                {r.out[i / 2][j][i % 2 * 2], r.out[i / 2][j][i % 2 * 2 + 1]}};
        r.sum[i] += SHUFFLE(r.sum[i], 1);
        r.sum[i] += SHUFFLE(r.sum[i], 2);
        if (lane % 4 == 0)
            shared_at<vector<f32, 2>>(to + 4 * VALUE) = {{r.maximum[i], r.sum[i]}};
    }
    __syncthreads();

    constexpr int ROW_RUNS = COLUMNS / RUN;
#pragma unroll 1
    for (int i = threadIdx.x; i < BLOCK_ROWS * ROW_RUNS && r.first + i / ROW_RUNS < ROWS; i += THREADS) {
        const int row = i / ROW_RUNS, run = i % ROW_RUNS;
        of_column column;
        fetched inputs;
        fetch_column(ARGUMENTS, column, r.batch, run);
        fetch(ARGUMENTS, inputs, r.batch, r.first + row, run);
        vector<f32, 2> partial[WARPS_K];
        f32 top = NEGATIVE_INFINITY, total = 0, result[RUN];
#pragma unroll
        for (int k = 0; k < WARPS_K; k++) {
            partial[k] = shared_at<vector<f32, 2>>(memory + (k * BLOCK_ROWS + row) * SUM_PITCH + 4 * VALUE);
            top = fmaxf(top, partial[k].lanes[0]);
        }
#pragma unroll
        for (int k = 0; k < WARPS_K; k++) {
            const f32 share = WARPS_K == 1 ? 1 : weight(partial[k].lanes[0] - finite_or_zero(top), 0);
            total += share * partial[k].lanes[1];
            add_from_shared(result, memory + (k * BLOCK_ROWS + row) * SUM_PITCH + 4 * RUN * run, share,
                            k == 0);
        }
        const f32 scale = __fdividef(1, total);
#pragma unroll
        for (int k = 0; k < RUN; k++)
            result[k] = ZERO_IF_MASKED && !(total > 0) ? 0 : result[k] * scale;
        finish(ARGUMENTS, column, inputs, result, r.batch, r.first + row, run);
    }
}
