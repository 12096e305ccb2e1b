// The way from a tile's partial sums to its stores; see product.cuh. They meet in the shared memory of the
// block that owns their row, and are added in a fixed order.
//
// Tiling  a block has THREADS, and WARPS_K of its warps have a part of each sum
//         FETCHES_EARLY if there are registers to spare for the epilogue's inputs during the product
// Memory  partial sums go to SUMS_AT, with rows PITCH bytes apart; row values to ROW_VALUES_AT; barriers lie
//         at BARRIERS_AT
constexpr int OWN_ROWS = BM / SPLIT, PARTIALS = SPLIT * WARPS_K;
// A thread keeps to one run of columns, and takes another row at each turn.
constexpr int ROW_RUNS = BN / RUN, TURN_ROWS = THREADS / ROW_RUNS,
              TURNS = (OWN_ROWS + TURN_ROWS - 1) / TURN_ROWS;
constexpr int FETCHED = TURNS <= 3 ? TURNS : TURNS % 3 == 0 && sizeof(fetched) <= 16 ? 3 : 2;

// By one thread, before barriers_publish.
DEVICE void expect_partial_sums(const tile &t) {
#if SPLIT > 1
    barrier_init(t.memory + BARRIERS_AT, 1);
    barrier_expect(t.memory + BARRIERS_AT, WARPS_K * BM * BN * 4);
#endif
}

DEVICE position output_row(const tile &t, u32 row) {
    return t.m0 + t.part * OWN_ROWS + at_most<u32>(row, OWN_ROWS - 1);
}

DEVICE position output_run(const tile &t) {
    return t.n0 / RUN + threadIdx.x % ROW_RUNS;
}

// By COUNT threads from FIRST on.
template <u32 FIRST, u32 COUNT> DEVICE void prepare_rows(PARAMETERS, const tile &t) {
#pragma unroll 1
    for (u32 row = threadIdx.x - FIRST; ROW_VALUES && threadIdx.x - FIRST < COUNT && row < OWN_ROWS;
         row += COUNT)
        row_values(ARGUMENTS, &shared_at<f32>(t.memory + ROW_VALUES_AT + row * ROW_VALUES * 4), t.batch,
                   within_rows(ARGUMENTS, output_row(t, row)));
}

struct epilogue_inputs {
    of_column column;
    fetched at[FETCHED];
};

DEVICE void fetch_turns(PARAMETERS, const tile &t, epilogue_inputs &inputs, int first_turn) {
#pragma unroll
    for (int i = 0; i < FETCHED; i++) {
        const position m = output_row(t, threadIdx.x / ROW_RUNS + (first_turn + i) * TURN_ROWS);
        fetch(ARGUMENTS, inputs.at[i], t.batch, within_rows(ARGUMENTS, m),
              within_runs(ARGUMENTS, output_run(t)));
    }
}

DEVICE void fetch_first(PARAMETERS, const tile &t, epilogue_inputs &inputs) {
    fetch_column(ARGUMENTS, inputs.column, t.batch, within_runs(ARGUMENTS, output_run(t)));
    fetch_turns(ARGUMENTS, t, inputs, 0);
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

DEVICE void finish_turn(PARAMETERS, const tile &t, const of_column &column, const fetched &inputs, int turn) {
    const u32 own = threadIdx.x / ROW_RUNS + turn * TURN_ROWS, row = at_most<u32>(own, OWN_ROWS - 1);
    f32 result[RUN], of_row[ROW_VALUES + 1];
#pragma unroll
    for (int i = 0; i < ROW_VALUES; i++)
        of_row[i] = shared_at<f32>(t.memory + ROW_VALUES_AT + (row * ROW_VALUES + i) * 4);
#pragma unroll
    for (int partial = 0; partial < PARTIALS; partial++)
        add_from_shared(result,
                        t.memory + SUMS_AT + (partial * OWN_ROWS + row) * PITCH +
                            threadIdx.x % ROW_RUNS * RUN * 4,
                        1, partial == 0);
    const bool wanted = (THREADS % ROW_RUNS == 0 || threadIdx.x < TURN_ROWS * ROW_RUNS) &&
                        (OWN_ROWS % (FETCHED * TURN_ROWS) == 0 || own < OWN_ROWS);
    finish_run(ARGUMENTS, column, inputs, result, of_row, t.batch, output_row(t, row), output_run(t), wanted);
}

// `inputs` are those of the first turns. Each later batch is read while the one before it is finished.
DEVICE void finish_tile(PARAMETERS, const tile &t, epilogue_inputs &inputs) {
    if (SPLIT == 1 || ROW_VALUES)
        __syncthreads();
    if (TURNS == 1 && threadIdx.x / 32 * 32 >= OWN_ROWS * ROW_RUNS)
        return;
#if SPLIT > 1
    barrier_wait(t.memory + BARRIERS_AT, 0);
#endif
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += FETCHED) {
        const epilogue_inputs present = inputs;
        if (FETCHED < TURNS && turn + FETCHED < TURNS)
            fetch_turns(ARGUMENTS, t, inputs, turn + FETCHED);
#pragma unroll
        for (int i = 0; i < FETCHED; i++)
            finish_turn(ARGUMENTS, t, present.column, present.at[i], turn + i);
    }
}
