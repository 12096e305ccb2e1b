// A product on wgmma whose blocks go from tile to tile; see stages.cuh. TEAMS of GROUPS take the tiles in
// turn, so that one's epilogue hides behind another's product. One more warp keeps the ring full throughout.
//
// Results go straight from registers to memory. For that load_b weaves each 32 columns, so that a lane's sums
// are runs of 8 neighbours.
constexpr int TURN_AT = EMPTY_AT + 8 * STAGES, OWN_ROWS = 2 * TILES, WEAVES = BN / 32;
// How many weaves ahead the epilogue's inputs are read, as far as there are registers.
constexpr int FITTING =
    (int)(SPARE_REGISTERS * 4 - 2 * sizeof(of_column)) / (int)(OWN_ROWS * sizeof(fetched));
constexpr int AHEAD = FITTING < 1 ? 0 : FITTING < WEAVES ? FITTING : WEAVES;

DEVICE void load_tiles(PARAMETERS, MAPS, tile t, u32 tiles) {
    fill_stages(ARGUMENTS, map_a, map_b, t, 0, 1);
    int round = at_most(STAGES, t.steps);
    cursor c = {(u32)round % STAGES, (u32)round / STAGES};
#pragma unroll 1
    for (u32 number = blockIdx.x; number < tiles; number += gridDim.x, round = 0) {
        t = own_tile(ARGUMENTS, t.memory, number);
#pragma unroll 1
        for (; round < t.steps; round++, advance(c))
            refill_stage(ARGUMENTS, map_a, map_b, t, round, c);
    }
}

// The block's tile number `turn`.
DEVICE void compute_tile(PARAMETERS, const tile &t, u32 turn, int warp) {
    const int lane = threadIdx.x % 32, group = warp / 4 % GROUPS;
    auto row = [&](int i) {
        return t.m0 + (group * TILES + i / 2) * 64 + warp % 4 * 16 + i % 2 * 8 + lane / 4;
    };
    auto run = [&](int weave) { return t.n0 / RUN + 4 * weave + lane % 4; };

    // Each of a row's four lanes works out the values of another.
    f32 own_values[ROW_VALUES + 1];
    if (ROW_VALUES)
        row_values(ARGUMENTS, own_values, t.batch, within_rows(ARGUMENTS, row(lane % OWN_ROWS)));
    of_column columns[WEAVES];
    fetched inputs[WEAVES][OWN_ROWS];
    auto fetch_weave = [&](int weave) {
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
            fetch(ARGUMENTS, inputs[weave][i], t.batch, within_rows(ARGUMENTS, row(i)),
                  within_runs(ARGUMENTS, run(weave)));
    };
#pragma unroll
    for (int weave = 0; weave < AHEAD; weave++)
        fetch_weave(weave);
    fetch_column(ARGUMENTS, columns[0], t.batch, within_runs(ARGUMENTS, run(0)));

    if (TEAMS > 1 && turn > 0)
        barrier_wait(t.memory + TURN_AT + 8 * (turn % TEAMS), (turn - 1) / TEAMS & 1);
    f32 sums[TILES][BN / 8][4] = {};
    multiply_stages(sums, t, group, {turn * t.steps % STAGES, turn * t.steps / STAGES}, [&] {
        if (TEAMS > 1 && lane == 0)
            barrier_arrive(t.memory + TURN_AT + 8 * ((turn + 1) % TEAMS));
    });

    f32 of_rows[OWN_ROWS][ROW_VALUES + 1];
#pragma unroll
    for (int i = 0; i < OWN_ROWS * ROW_VALUES; i++)
        of_rows[i % OWN_ROWS][i / OWN_ROWS] =
            __shfl_sync(0xffffffffu, own_values[i / OWN_ROWS], lane / 4 * 4 + i % OWN_ROWS);
#pragma unroll
    for (int weave = 0; weave < WEAVES; weave++) {
        if (weave + 1 < WEAVES)
            fetch_column(ARGUMENTS, columns[weave + 1], t.batch, within_runs(ARGUMENTS, run(weave + 1)));
        if (weave + AHEAD < WEAVES)
            fetch_weave(weave + AHEAD);
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) {
            f32 result[RUN];
#pragma unroll
            for (int k = 0; k < RUN; k++)
                result[k] = sums[i / 2][4 * weave + k / 2][i % 2 * 2 + k % 2];
            finish_run(ARGUMENTS, columns[weave], inputs[weave][i], result, of_rows[i], t.batch, row(i),
                       run(weave), true);
        }
    }
}

KERNEL(THREADS, 1) KERNEL_NAME(MAP_PARAMETER(map_a), MAP_PARAMETER(map_b), KERNEL_PARAMETERS) {
    const u32 memory = shared_memory(), tiles = TILE_COUNT;
    const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0), team = warp / (4 * GROUPS);
    const bool loads = warp == 4 * GROUPS * TEAMS;
    if (loads && elected()) {
        prefetch_map(map_a);
#pragma unroll
        for (int i = 0; i < TEAMS; i++)
            barrier_init(memory + TURN_AT + 8 * i, 4 * GROUPS);
        open_stages(ARGUMENTS, map_a, map_b, own_tile(ARGUMENTS, memory, blockIdx.x), 0, 1);
    }
    __syncthreads();
    AWAIT_PREVIOUS();

    if (team >= TEAMS) {
        give_up_registers<LOADER_REGISTERS>();
        if (loads && elected())
            load_tiles(ARGUMENTS, map_a, map_b, own_tile(ARGUMENTS, memory, blockIdx.x), tiles);
    } else {
        take_registers<REGISTERS>();
#pragma unroll 1
        for (u32 turn = team; blockIdx.x + turn * gridDim.x < tiles; turn += TEAMS)
            compute_tile(ARGUMENTS, own_tile(ARGUMENTS, memory, blockIdx.x + turn * gridDim.x), turn, warp);
    }
}
