// What the two wgmma products share: a ring of stages that the copy engine fills and groups of four warps
// multiply.
//
// Tiling  each of GROUPS takes TILES x 64 rows and all the columns; if SWAP, the other way round, so that few
//         rows waste little
//         a stage is DEPTH steps, and STAGES fit in shared memory; if RESIDENT, that is all of a block's
// Holes   load_a, load_b  start copying one step of a tile; b is constant if CONSTANT_B
constexpr int NARROW = SWAP ? BM : BN, PLANE_BYTES = (BM + BN) * ROW_BYTES,
              STAGE_BYTES = DEPTH * PLANES * PLANE_BYTES;
constexpr int FULL_AT = BARRIERS_AT + 8, EMPTY_AT = FULL_AT + 8 * STAGES;
// A tensor core truncates its sums. Where that would show, they are added up outside it after each stage.
constexpr bool DRAINS = PLANES == 3;
#define MAPS const tensor_map &map_a, const tensor_map &map_b

// A place in the ring.
struct cursor {
    u32 stage, lap;
};

DEVICE void advance(cursor &c) {
    c.lap += c.stage == STAGES - 1;
    c.stage = c.stage == STAGES - 1 ? 0 : c.stage + 1;
}

DEVICE void load_stage(PARAMETERS, MAPS, const tile &t, int round, u32 stage, bool a, bool b) {
    const u32 full = t.memory + FULL_AT + 8 * stage;
#pragma unroll
    for (int i = 0; i < DEPTH * PLANES; i++) {
        const u32 to = t.memory + stage * STAGE_BYTES + i * PLANE_BYTES;
        const int step = t.first_step + round * DEPTH + i / PLANES;
        if (b)
            load_b(ARGUMENTS, map_b, to + BM * ROW_BYTES, full, i % PLANES, t.batch, t.n0, step);
        if (a)
            load_a(ARGUMENTS, map_a, to, full, i % PLANES, t.batch, t.m0, step);
    }
}

// Sets up every `apart`-th stage. Its weights are on their way while the last kernel is still running.
DEVICE void open_stages(PARAMETERS, MAPS, const tile &t, int first, int apart) {
#pragma unroll 1
    for (int stage = first; stage < STAGES; stage += apart) {
        barrier_init(t.memory + FULL_AT + 8 * stage, 1);
        barrier_init(t.memory + EMPTY_AT + 8 * stage, 4 * GROUPS);
    }
    barriers_publish();
#pragma unroll 1
    for (int stage = first; stage < at_most(STAGES, t.steps / DEPTH); stage += apart) {
        barrier_expect(t.memory + FULL_AT + 8 * stage, STAGE_BYTES);
        load_stage(ARGUMENTS, map_a, map_b, t, stage, stage, false, CONSTANT_B);
    }
}

// The rest of what open_stages began.
DEVICE void fill_stages(PARAMETERS, MAPS, const tile &t, int first, int apart) {
#pragma unroll 1
    for (int stage = first; stage < at_most(STAGES, t.steps / DEPTH); stage += apart)
        load_stage(ARGUMENTS, map_a, map_b, t, stage, stage, true, !CONSTANT_B);
}

DEVICE void refill_stage(PARAMETERS, MAPS, const tile &t, int round, cursor c) {
    barrier_wait(t.memory + EMPTY_AT + 8 * c.stage, ~c.lap & 1);
    barrier_expect(t.memory + FULL_AT + 8 * c.stage, STAGE_BYTES);
    load_stage(ARGUMENTS, map_a, map_b, t, round, c.stage, true, true);
}

// Goes through a tile's stages from `c` on. `all_started` is called while the last products are under way.
template <class Hook>
DEVICE void multiply_stages(f32 (&sums)[TILES][NARROW / 8][4], const tile &t, int group, cursor c,
                            Hook all_started) {
    const u32 wide = (SWAP ? BM : 0) * ROW_BYTES + group * TILES * 64 * ROW_BYTES,
              narrow = SWAP ? 0 : BM * ROW_BYTES;
    f32 orders[TILES][PLANES][NARROW / 8][4];
    u32 last = 0;
    auto release = [&](u32 stage) {
        if (!RESIDENT && threadIdx.x % 32 == 0)
            barrier_arrive(t.memory + EMPTY_AT + 8 * stage);
    };
#pragma unroll 1
    for (int round = 0; round < t.steps / DEPTH; round++) {
        barrier_wait(t.memory + FULL_AT + 8 * c.stage, c.lap & 1);
        const u64 at = matrix_at(t.memory + c.stage * STAGE_BYTES);
        begin_products();
#pragma unroll
        for (int k = 0; k < 4 * DEPTH; k++)
#pragma unroll
            for (int i = 0; i < TILES; i++) {
                auto planes_at = [&](u32 start) {
                    return [=](int plane) {
                        return at + ((start + (k / 4 * PLANES + plane) * PLANE_BYTES + k % 4 * 32) >> 4);
                    };
                };
                start_planes(orders[i], planes_at(wide + i * 64 * ROW_BYTES), planes_at(narrow),
                             k > 0 || (!DRAINS && round > 0), round + k > 0);
            }
        commit_products();
        if (DRAINS || !RESIDENT)
            await_products<DRAINS ? 0 : 1>();
        if (DRAINS || round > 0)
            release(DRAINS ? c.stage : last);
#pragma unroll
        for (int i = 0; i < TILES && DRAINS; i++) {
            pin(orders[i][0]);
#pragma unroll
            for (int k = 0; k < NARROW / 2; k++)
                sums[i][k / 4][k % 4] += orders[i][0][k / 4][k % 4];
        }
        last = c.stage;
        advance(c);
    }
    all_started();
    await_products<0>();
    if (!DRAINS)
        release(last);
#pragma unroll
    for (int i = 0; i < TILES; i++) {
        pin_planes(orders[i]);
#pragma unroll
        for (int k = 0; k < NARROW / 2; k++) {
            f32 &sum = sums[i][k / 4][k % 4];
            sum = joined([&](int order) { return DRAINS && !order ? sum : orders[i][order][k / 4][k % 4]; });
        }
    }
}
