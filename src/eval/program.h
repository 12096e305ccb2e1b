/* A nest as a list of steps over a worker's memory.
 *
 * That memory holds a counter for each variable, then cells of one value each, then registers of LANES
 * values. A step names its operands by their offsets in it, and works alike on cells and on registers. */
#pragma once

#include "base/os.h"
#include "eval/lanes.h"
#include "eval/nest.h"

typedef struct span {
    int64_t begin, end;
} span;

static inline int64_t span_size(span s) {
    return s.end - s.begin;
}

typedef struct counter {
    int64_t at;    /* the variable's value; for the lane variable, in the first lane */
    int64_t lanes; /* in this turn */
    span span;
} counter;

typedef enum step_kind {
    STEP_LOOP,   /* starts the counter `out`, which moves by `number` */
    STEP_END,    /* moves it, and goes back `distance` steps unless it is done */
    STEP_SET,    /* out = the bytes of `number` */
    STEP_SYMBOL, /* out = the symbol `number` */
    STEP_TERM,   /* out = a + b * c, of indices in cells */
    STEP_APPLY,  /* out = loop(a, b, c) */
    STEP_FINISH, /* combines the lanes of `out`, of `number` bytes each, into the first by `loop` */
    STEP_CHECK,  /* out = OP_CHECKED of (a, b, c) */
    STEP_GATE,   /* out = the span a if b holds, else none */
    STEP_CLIP,   /* out = the lanes of the span a in which b + c * lane >= 0 */
    STEP_LOAD, /* out = the elements b + c * lane of the slot `number` within the span a, and 0 outside it */
    STEP_SAVE, /* the reverse */
    STEP_GATHER,  /* out = the elements b of the slot `number` where a holds, and 0 elsewhere */
    STEP_SCATTER, /* the reverse */
} step_kind;

typedef struct step {
    step_kind kind;
    int out, a, b, c;
    int count;    /* where the number of lanes is */
    int distance; /* between a loop's start and its end */
    int64_t number;
    lane_loop *loop;
    const element_loops *elements;
} step;

/* Registers are an odd number of cache lines apart, so that they spread over the cache's sets. */
enum { CACHE_LINE = 64, CELL_BYTES = sizeof(span), REGISTER_BYTES = LANES * 8 + CACHE_LINE };

typedef struct program {
    nest nest;
    LIST(step) steps;
    size_t memory_bytes;
} program;

/* `n` has been planned. Called inside arena_try. */
const program *program_create(const nest *n);
/* Until this, the operand -1 - i stands for the i-th of `count` vectors. Those never live at once share a
 * register. */
void program_assign_registers(program *p, int count);

/* ---- Running ---- */

/* What the threads of one run share. */
typedef struct crew {
    pool *pool;
    char *memory;
    size_t bytes_each;
    _Atomic bool fault;
} crew;

static inline size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/* Gives each of the pool's workers `bytes` of memory, with `shared` more after the last's. Free `memory`
 * afterwards. */
kiln_status crew_equip(crew *c, size_t bytes, size_t shared);

static inline char *crew_memory(const crew *c, int worker) {
    return c->memory + (size_t)worker * c->bytes_each;
}

/* The values behind panel_element. */
typedef struct panel {
    float *at;
    int64_t pitch, origin;
} panel;

typedef struct job {
    const program *program;
    crew *crew;
    void *const *slots;
    const int64_t *symbols;
    int64_t extents[MAX_VARIABLES];
    span spans[ROLES];
    panel panel;
    int64_t step;
} job;

/* A job that spans every point. */
job job_create(const program *p, crew *c, void *const *slots, const int64_t *symbols);
/* On the calling thread, in that worker's memory. */
void job_run(const job *j, int worker);
/* On as many of the crew as the work is worth, which share out the span of `role`. */
void job_spread(const job *j, int role);

/* Runs the steps over the spans of the counters in `memory`. */
void program_execute(const job *j, char *memory);
