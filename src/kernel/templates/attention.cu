// Attention on mma.sync; see softmax.cuh. STAGES steps fit in shared memory.
//
// Holes   load_a, load_b, load_v  put a run of 16 bytes of a query, key or value in shared memory
//
// The 16 spare bytes in a row keep reads free of bank conflicts.
constexpr int HEAD_BYTES = OPERAND_BYTES * HEAD, HEAD_PITCH = HEAD_BYTES + 16,
              VALUE_PITCH = OPERAND_BYTES * VALUE + 16;
constexpr int KEYS_AT = BLOCK_ROWS * HEAD_PITCH, STAGE_BYTES = STEP_KEYS * (HEAD_PITCH + VALUE_PITCH);

// Calls load(to, valid, row, run) for each run of COUNT rows that lie PITCH apart, from row `first` of
// `total`.
template <int COUNT, int PITCH, class Load>
DEVICE void stage_rows(u32 to, position first, position total, Load load) {
    constexpr int RUNS = PITCH / 16 - 1;
#pragma unroll
    for (int i = 0; i < COUNT * RUNS; i += THREADS) {
        const int row = THREADS % RUNS == 0 ? i / RUNS + threadIdx.x / RUNS : (i + threadIdx.x) / RUNS;
        const int run = (THREADS % RUNS == 0 ? threadIdx.x : i + threadIdx.x) % RUNS;
        const bool valid = total % COUNT == 0 || first + row < total;
        if (COUNT * RUNS % THREADS == 0 || row < COUNT)
            load(to + row * PITCH + 16 * run, valid, valid ? first + row : 0, run);
    }
}

DEVICE void multiply_keys(f32 (&s)[TILES][WARP_KEYS / 8][4], const u32 (&queries)[TILES][HEAD_BYTES / 32][4],
                          u32 keys) {
    const int lane = threadIdx.x % 32;
    f32 corrections[TILES][WARP_KEYS / 8][4] = {};
#pragma unroll
    for (int k = 0; k < HEAD_BYTES / 32; k++)
#pragma unroll
        for (int j = 0; j < WARP_KEYS / 16; j++) {
            const fragment b = load_fragment(keys + (16 * j + lane % 8 + lane / 16 * 8) * HEAD_PITCH +
                                             32 * k + lane / 8 % 2 * 16);
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                multiply_add(s[i / 2][2 * j + i % 2], corrections[i / 2][2 * j + i % 2],
                             prepared(queries[i / 2][k]), b, i % 2);
        }
#pragma unroll
    for (int i = 0; i < TILES * WARP_KEYS / 8; i++)
        correct(s[i % TILES][i / TILES], corrections[i % TILES][i / TILES]);
}

DEVICE void multiply_values(rows &r, const f32 (&s)[TILES][WARP_KEYS / 8][4], u32 values) {
    constexpr int KEYS_AT_ONCE = 32 / OPERAND_BYTES;
    const int lane = threadIdx.x % 32;
    fragment weights[TILES][WARP_KEYS / KEYS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < TILES * WARP_KEYS / KEYS_AT_ONCE; i++) {
        const int t = i % TILES, k = i / TILES;
        u32 raw[4];
        // A TF32 fragment wants keys n and n + 4 where a lane has 2n and 2n + 1. The values are read in that
        // order too.
#pragma unroll
        for (int word = 0; word < 4 && OPERAND_BYTES == 4; word++)
            raw[word] = __float_as_uint(s[t][k][word / 2 + word % 2 * 2]);
        if constexpr (OPERAND_BYTES == 2)
            pack_weights(raw, s[t][2 * k], s[t][2 * k + 1]);
        weights[t][k] = prepared(raw);
    }
#pragma unroll
    for (int j = 0; j < VALUE / 16; j++) {
        f32 corrections[2 * TILES][4] = {};
#pragma unroll
        for (int k = 0; k < WARP_KEYS / KEYS_AT_ONCE; k++) {
            u32 raw[4];
#pragma unroll
            for (int word = 0; word < 4 && OPERAND_BYTES == 4; word++)
                raw[word] = shared_at<u32>(values + (8 * k + lane % 4 * 2 + word % 2) * VALUE_PITCH +
                                           4 * (16 * j + word / 2 * 8 + lane / 4));
            if constexpr (OPERAND_BYTES == 2)
                load_matrices_transposed(raw, values + (16 * k + lane % 16) * VALUE_PITCH + 32 * j +
                                                  lane / 16 * 16);
            const fragment b = prepared(raw);
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                multiply_add(r.out[i / 2][2 * j + i % 2], corrections[i], weights[i / 2][k], b, i % 2);
        }
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            correct(r.out[i / 2][2 * j + i % 2], corrections[i]);
    }
}

KERNEL(THREADS, BLOCKS) KERNEL_NAME(KERNEL_PARAMETERS) {
    const u32 memory = shared_memory();
    const int lane = threadIdx.x % 32, steps = (KEYS + STEP_KEYS - 1) / STEP_KEYS;
    rows r;
    start_rows(ARGUMENTS, r, threadIdx.x / 32);

    auto stage_keys = [&](int step) {
        stage_rows<STEP_KEYS, HEAD_PITCH>(memory + KEYS_AT + step % STAGES * STAGE_BYTES,
                                          (position)step * STEP_KEYS, KEYS,
                                          [&](u32 to, bool valid, position key, int run) {
                                              load_b(ARGUMENTS, to, valid, r.batch, key, run);
                                          });
    };
    auto stage_values = [&](int step) {
        stage_rows<STEP_KEYS, VALUE_PITCH>(
            memory + KEYS_AT + step % STAGES * STAGE_BYTES + STEP_KEYS * HEAD_PITCH,
            (position)step * STEP_KEYS, KEYS, [&](u32 to, bool valid, position key, int run) {
                load_v(ARGUMENTS, to, valid, r.batch, key, run);
            });
    };

    AWAIT_PREVIOUS();
    stage_rows<BLOCK_ROWS, HEAD_PITCH>(memory, r.first, ROWS, [&](u32 to, bool valid, position row, int run) {
        load_a(ARGUMENTS, to, valid, r.batch, row, run);
    });
    stage_keys(0);
    stage_values(0);
    commit_copies();

    u32 queries[TILES][HEAD_BYTES / 32][4];
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        await_copies<0>();
        __syncthreads();
        if (STAGES > 1 && step + 1 < steps) {
            stage_keys(step + 1);
            stage_values(step + 1);
        }
        commit_copies();
#pragma unroll
        for (int i = 0; i < TILES * HEAD_BYTES / 32 && step == 0; i++)
            load_matrices(queries[i % TILES][i / TILES],
                          memory + (r.warp_row + i % TILES * 16 + lane % 16) * HEAD_PITCH + i / TILES * 32 +
                              lane / 16 * 16);
        const position key0 = (position)step * STEP_KEYS + r.warp_k * WARP_KEYS;
        if (KEYS % STEP_KEYS != 0 && key0 >= KEYS)
            continue;
        const u32 at = memory + KEYS_AT + step % STAGES * STAGE_BYTES;
        f32 s[TILES][WARP_KEYS / 8][4] = {};
        multiply_keys(s, queries, at + r.warp_k * WARP_KEYS * HEAD_PITCH);
        weigh(ARGUMENTS, r, s, key0);
        multiply_values(r, s, at + STEP_KEYS * HEAD_PITCH + r.warp_k * WARP_KEYS * VALUE_PITCH);
    }
    finish_rows(ARGUMENTS, r, memory);
}
