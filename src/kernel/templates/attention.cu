// Attention on mma.sync; see softmax.cuh. STAGES steps fit in shared memory.
//
// Holes   load_a, load_b, load_v  put a run of 16 bytes of a query, key or value in shared memory
//
// A row holds all its planes, and 16 spare bytes that keep reads free of bank conflicts.
constexpr int HEAD_PITCH = 2 * PLANES * HEAD + 16, VALUE_PITCH = 2 * PLANES * VALUE + 16;
constexpr int KEYS_AT = BLOCK_ROWS * HEAD_PITCH, STAGE_BYTES = STEP_KEYS * (HEAD_PITCH + VALUE_PITCH);

// Calls load(to, valid, plane, row, run) for each run of COUNT rows of that LENGTH, from row `first` of
// `total`.
template <int COUNT, int LENGTH, class Load>
DEVICE void stage_rows(u32 to, position first, position total, Load load) {
    constexpr int RUNS = LENGTH / 8, PITCH = 2 * PLANES * LENGTH + 16;
#pragma unroll
    for (int i = 0; i < COUNT * RUNS; i += THREADS) {
        const int row = THREADS % RUNS == 0 ? i / RUNS + threadIdx.x / RUNS : (i + threadIdx.x) / RUNS;
        const int run = (THREADS % RUNS == 0 ? threadIdx.x : i + threadIdx.x) % RUNS;
        const bool valid = total % COUNT == 0 || first + row < total;
#pragma unroll
        for (int plane = 0; plane < PLANES && (COUNT * RUNS % THREADS == 0 || row < COUNT); plane++)
            load(to + row * PITCH + 16 * (plane * RUNS + run), valid, plane, valid ? first + row : 0, run);
    }
}

// query(tile, k) gives 16 elements of a tile's queries.
template <class Query> DEVICE void multiply_keys(f32 (&s)[TILES][WARP_KEYS / 8][4], Query query, u32 keys) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++) {
        fragment a[TILES];
#pragma unroll
        for (int i = 0; i < TILES; i++)
            a[i] = query(i, k);
#pragma unroll
        for (int j = 0; j < WARP_KEYS / 16; j++) {
            const fragment b = load_fragment(keys + (16 * j + lane % 8 + lane / 16 * 8) * HEAD_PITCH +
                                                 32 * k + lane / 8 % 2 * 16,
                                             2 * HEAD);
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                multiply_add(s[i / 2][2 * j + i % 2], a[i / 2], b, i % 2);
        }
    }
}

DEVICE void multiply_values(rows &r, const f32 (&s)[TILES][WARP_KEYS / 8][4], u32 values) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < WARP_KEYS / 16; k++) {
        fragment weights[TILES];
#pragma unroll
        for (int i = 0; i < TILES; i++)
            weights[i] = packed_weights(s[i][2 * k], s[i][2 * k + 1]);
#pragma unroll
        for (int j = 0; j < VALUE / 16; j++) {
            const fragment b = load_fragment<true>(
                values + (16 * k + lane % 16) * VALUE_PITCH + 32 * j + lane / 16 * 16, 2 * VALUE);
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                multiply_add(r.out[i / 2][2 * j + i % 2], weights[i / 2], b, i % 2);
        }
    }
}

KERNEL(THREADS, BLOCKS) KERNEL_NAME(KERNEL_PARAMETERS) {
    const u32 memory = shared_memory();
    const int lane = threadIdx.x % 32, steps = (KEYS + STEP_KEYS - 1) / STEP_KEYS;
    rows r;
    start_rows(ARGUMENTS, r, threadIdx.x / 32);

    auto stage_keys = [&](int step) {
        const u32 to = memory + KEYS_AT + step % STAGES * STAGE_BYTES;
        stage_rows<STEP_KEYS, HEAD>(to, (position)step * STEP_KEYS, KEYS,
                                    [&](u32 to, bool valid, int plane, position key, int run) {
                                        load_b(ARGUMENTS, to, valid, plane, r.batch, key, run);
                                    });
        stage_rows<STEP_KEYS, VALUE>(to + STEP_KEYS * HEAD_PITCH, (position)step * STEP_KEYS, KEYS,
                                     [&](u32 to, bool valid, int plane, position key, int run) {
                                         load_v(ARGUMENTS, to, valid, plane, r.batch, key, run);
                                     });
    };
    auto read_query = [&](int tile, int k) {
        return load_fragment(
            memory + (r.warp_row + 16 * tile + lane % 16) * HEAD_PITCH + 32 * k + lane / 16 * 16, 2 * HEAD);
    };

    AWAIT_PREVIOUS();
    stage_rows<BLOCK_ROWS, HEAD>(memory, r.first, ROWS,
                                 [&](u32 to, bool valid, int plane, position row, int run) {
                                     load_a(ARGUMENTS, to, valid, plane, r.batch, row, run);
                                 });
    stage_keys(0);
    commit_copies();

    fragment queries[TILES][HEAD / 16]; // kept only if they are one plane
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        await_copies<0>();
        __syncthreads();
        if (STAGES > 1 && step + 1 < steps)
            stage_keys(step + 1);
        commit_copies();
#pragma unroll
        for (int i = 0; i < TILES * HEAD / 16 && step == 0 && PLANES == 1; i++)
            queries[i % TILES][i / TILES] = read_query(i % TILES, i / TILES);
        const position key0 = (position)step * STEP_KEYS + r.warp_k * WARP_KEYS;
        if (KEYS % STEP_KEYS != 0 && key0 >= KEYS)
            continue;
        const u32 at = memory + KEYS_AT + step % STAGES * STAGE_BYTES;
        f32 s[TILES][WARP_KEYS / 8][4] = {};
        multiply_keys(
            s, [&](int tile, int k) { return PLANES == 1 ? queries[tile][k] : read_query(tile, k); },
            at + r.warp_k * WARP_KEYS * HEAD_PITCH);
        weigh(ARGUMENTS, r, s, key0);
        multiply_values(r, s, at + STEP_KEYS * HEAD_PITCH + r.warp_k * WARP_KEYS * VALUE_PITCH);
    }
    finish_rows(ARGUMENTS, r, memory);
}
