// What the two product templates share: which tile is whose, and the way from sums to stores.
//
// Sizes   ROWS, COLUMNS, and STEPS of 128 bytes along the inner axis
// Tiling  a block of THREADS computes BM x BN; a cluster of SPLIT blocks shares the steps
//         WARPS_K warps of a block have a part of each sum
// Memory  partial sums go to SUMS_AT, with rows PITCH bytes apart; barriers lie at BARRIERS_AT
// Holes   fetch          reads what the epilogue needs for a run of RUN columns
//         finish         computes and stores that run
//         row_values     the ROW_VALUES floats that a row's runs share; they are kept at ROW_VALUES_AT
//         store_totals   stores the TOTALS values that `finish` gives, summed over SUMMED_RUNS runs
//         plain_product  one element in float32 arithmetic, if operands come as planes
//
// Partial sums meet in the shared memory of the block that owns their row, and are added in a fixed order.
constexpr int ROW_BYTES = 128, OWN_ROWS = BM / SPLIT, PARTIALS = SPLIT * WARPS_K;
constexpr int ROW_RUNS = BN / RUN, TURNS = (OWN_ROWS * ROW_RUNS + THREADS - 1) / THREADS;
constexpr int FETCHED = TURNS <= 3 ? TURNS : 2;

struct tile {
    u32 memory, part;
    position batch, m0, n0;
    int first_step, steps;
};

// Neighbouring blocks share their rows, which are then read once from memory.
DEVICE tile own_tile(PARAMETERS) {
    const u32 tiles_m = (ROWS + BM - 1) / BM, tiles_n = (COLUMNS + BN - 1) / BN;
    const u32 part = blockIdx.x % SPLIT, number = blockIdx.x / SPLIT;
    const int first_step = (u32)STEPS * part / SPLIT;
    return {shared_memory(),
            part,
            (position)(number / tiles_n / tiles_m),
            (position)(number / tiles_n % tiles_m) * BM,
            (position)(number % tiles_n) * BN,
            first_step,
            STEPS % SPLIT == 0 ? (int)(STEPS / SPLIT) : (int)((u32)STEPS * (part + 1) / SPLIT) - first_step};
}

// By one thread, before barriers_publish.
DEVICE void expect_partial_sums(const tile &t) {
#if SPLIT > 1
    barrier_init(t.memory + BARRIERS_AT, 1);
    barrier_expect(t.memory + BARRIERS_AT, WARPS_K * BM * BN * 4);
#endif
}

// Calls `use` if this thread has a run of the output at that turn.
template <class Use> DEVICE void with_run(PARAMETERS, const tile &t, int turn, Use use) {
    const u32 row = (threadIdx.x + turn * THREADS) / ROW_RUNS,
              run = (threadIdx.x + turn * THREADS) % ROW_RUNS;
    const position m = t.m0 + t.part * OWN_ROWS + row, n = t.n0 / RUN + run;
    if (row < OWN_ROWS && (ROWS % BM == 0 || m < ROWS) && (COLUMNS % BN == 0 || n * RUN < COLUMNS))
        use(m, n, row, run);
}

// By the threads from FIRST on, while the product is under way.
template <int FIRST> DEVICE void prepare_rows(PARAMETERS, const tile &t) {
#pragma unroll 1
    for (u32 row = threadIdx.x - FIRST; ROW_VALUES && row < OWN_ROWS; row += THREADS - FIRST)
        row_values(ARGUMENTS, &shared_at<f32>(t.memory + ROW_VALUES_AT + row * ROW_VALUES * 4), t.batch,
                   at_most<position>(t.m0 + t.part * OWN_ROWS + row, ROWS - 1));
}

struct epilogue_inputs {
    fetched at[FETCHED];
};

DEVICE void fetch_turns(PARAMETERS, const tile &t, epilogue_inputs &inputs, int first_turn) {
#pragma unroll
    for (int i = 0; i < FETCHED; i++)
        with_run(ARGUMENTS, t, first_turn + i,
                 [&](position m, position n, u32, u32) { fetch(ARGUMENTS, inputs.at[i], t.batch, m, n); });
}

// Alone, a block puts the sums where its operands were, so all its warps must be done with those. In a
// cluster they have a place of their own, and every block must have set up its barrier.
DEVICE void before_partial_sums() {
#if SPLIT > 1
    cluster_wait();
#else
    __syncthreads();
#endif
}

// One or two neighbouring sums.
template <class... Sums> DEVICE void put_sums(const tile &t, int warp_k, u32 row, u32 column, Sums... sums) {
    const u32 to = t.memory + SUMS_AT +
                   ((t.part * WARPS_K + warp_k) * OWN_ROWS + (SPLIT > 1 ? row % OWN_ROWS : row)) * PITCH +
                   4 * column;
#if SPLIT > 1
    send(row / OWN_ROWS, to, t.memory + BARRIERS_AT, sums...);
#else
    shared_at<vector<f32, sizeof...(sums)>>(to) = {{sums...}};
#endif
}

DEVICE void finish_turn(PARAMETERS, const tile &t, const fetched &inputs, int turn) {
    f32 totals[TOTALS + 1] = {};
    with_run(ARGUMENTS, t, turn, [&](position m, position n, u32 row, u32 run) {
        f32 result[RUN], of_row[ROW_VALUES + 1];
#pragma unroll
        for (int i = 0; i < ROW_VALUES; i++)
            of_row[i] = shared_at<f32>(t.memory + ROW_VALUES_AT + (row * ROW_VALUES + i) * 4);
#pragma unroll
        for (int partial = 0; partial < PARTIALS; partial++)
            add_from_shared(result, t.memory + SUMS_AT + (partial * OWN_ROWS + row) * PITCH + run * RUN * 4,
                            1, partial == 0);
#if PLANES > 1
        // Splitting goes wrong on infinities and next to them, and then always shows it.
        f32 zero = 0;
#pragma unroll
        for (int k = 0; k < RUN; k++)
            zero += result[k] * 0;
        if (zero != 0)
#pragma unroll
            for (int k = 0; k < RUN; k++)
                result[k] =
                    is_finite(result[k]) ? result[k] : plain_product(ARGUMENTS, t.batch, m, n * RUN + k);
#endif
        finish(ARGUMENTS, inputs, result, t.batch, m, n, of_row, totals);
    });
#if TOTALS
#pragma unroll
    for (int bits = 1; bits < SUMMED_RUNS; bits *= 2)
#pragma unroll
        for (int i = 0; i < TOTALS; i++)
            totals[i] += SHUFFLE(totals[i], bits);
    with_run(ARGUMENTS, t, turn, [&](position m, position n, u32, u32 run) {
        if (run % SUMMED_RUNS == 0)
            store_totals(ARGUMENTS, totals, t.batch, m, (natural)n / SUMMED_RUNS);
    });
#endif
}

// `inputs` are those of the first turns. Each later batch is read while the one before it is finished.
DEVICE void finish_tile(PARAMETERS, const tile &t, epilogue_inputs &inputs) {
    if (SPLIT == 1 || ROW_VALUES)
        __syncthreads();
#if SPLIT > 1
    barrier_wait(t.memory + BARRIERS_AT, 0);
#endif
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += FETCHED) {
        const epilogue_inputs present = inputs;
        if (FETCHED < TURNS)
            fetch_turns(ARGUMENTS, t, inputs, turn + FETCHED);
#pragma unroll
        for (int i = 0; i < FETCHED; i++)
            finish_turn(ARGUMENTS, t, present.at[i], turn + i);
    }
}
