// What all product templates share: which tile is whose, and what becomes of a run of results.
//
// Sizes   ROWS, COLUMNS, and STEPS of 128 bytes along the inner axis
// Tiling  a tile is BM x BN; a cluster of SPLIT blocks shares its steps
// Holes   fetch_column, fetch  read what the epilogue needs for a run of RUN columns: in all rows, and in one
//         finish               computes and stores that run
//         row_values           the ROW_VALUES floats that a row's runs share
//         store_totals         stores the TOTALS values that `finish` gives, summed over SUMMED_RUNS runs
//         plain_product        one element in float32 arithmetic, if operands come as planes
constexpr int ROW_BYTES = 128;

struct tile {
    u32 memory, part;
    position batch, m0, n0;
    int first_step, steps;
};

// Neighbouring blocks share their rows, which are then read once from memory.
DEVICE tile own_tile(PARAMETERS, u32 memory, u32 block) {
    const u32 tiles_m = (ROWS + BM - 1) / BM, tiles_n = (COLUMNS + BN - 1) / BN;
    const u32 part = block % SPLIT, number = block / SPLIT;
    const int first_step = (u32)STEPS * part / SPLIT;
    return {memory,
            part,
            (position)(number / tiles_n / tiles_m),
            (position)(number / tiles_n % tiles_m) * BM,
            (position)(number % tiles_n) * BN,
            first_step,
            STEPS % SPLIT == 0 ? (int)(STEPS / SPLIT) : (int)((u32)STEPS * (part + 1) / SPLIT) - first_step};
}

// Past the edge a tile reads the last row or run again, which spares the reads a branch.
DEVICE position within_rows(PARAMETERS, position m) {
    return ROWS % BM == 0 ? m : at_most<position>(m, ROWS - 1);
}

DEVICE position within_runs(PARAMETERS, position n) {
    return COLUMNS % BN == 0 ? n : at_most<position>(n, COLUMNS / RUN - 1);
}

// Whole warps come here. Neighbouring lanes have neighbouring runs.
DEVICE void finish_run(PARAMETERS, const of_column &column, const fetched &inputs, f32 (&result)[RUN],
                       const f32 *of_row, position batch, position m, position n, bool wanted) {
    f32 totals[TOTALS + 1] = {};
    wanted = wanted && (ROWS % BM == 0 || m < ROWS) && (COLUMNS % BN == 0 || n * RUN < COLUMNS);
    if (wanted) {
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
                    is_finite(result[k]) ? result[k] : plain_product(ARGUMENTS, batch, m, n * RUN + k);
#endif
        finish(ARGUMENTS, column, inputs, result, batch, m, n, of_row, totals);
    }
#if TOTALS
#pragma unroll
    for (int bits = 1; bits < SUMMED_RUNS; bits *= 2)
#pragma unroll
        for (int i = 0; i < TOTALS; i++)
            totals[i] += SHUFFLE(totals[i], bits);
    if (wanted && threadIdx.x % SUMMED_RUNS == 0)
        store_totals(ARGUMENTS, totals, batch, m, (natural)n / SUMMED_RUNS);
#endif
}
