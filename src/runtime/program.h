/* A program is the built kernels for a graph, and serves every call for which the graph's guards hold. A plan
 * binds one to the sizes and addresses of a call. */
#pragma once

#include "fuse/fuse.h"
#include "runtime/store.h"

typedef struct step {
    const group *group;
    const kernel *kernel;
    expr groups;
    expr repeat; /* if not null, a variable for each of whose values it is dispatched */
    exprs sizes;
    bool faults;
    const char *schedule;
} step;

typedef struct program {
    graph *graph;
    fusion fusion;
    int output_count; /* the outputs are the first buffers */
    step *steps;      /* one for each group */
    binding *weights; /* by buffer */
    int *last_use;    /* by buffer: the last step that needs it */
} program;

/* Called inside arena_try on the graph's arena, where the result lives. */
program *program_compile(device_store *s, graph *g, const node *const *outputs, int count,
                         kiln_precision precision);

/* What a plan is made for. */
typedef struct invocation {
    const program *program;
    const int64_t *symbols;
    const binding *places; /* the inputs', then the outputs' */
    int symbol_count, input_count;
} invocation;

typedef struct plan {
    arena arena;
    invocation call;
    int count;
    dispatch *dispatches;
    int *starts; /* each step's first dispatch, and then `count` */
    bool launched;
    void *recording;
} plan;

enum { MAX_PLANS = 64 };

/* A model's plans, the last used first. */
typedef struct plans {
    int count;
    plan *items[MAX_PLANS];
} plans;

/* Finds or makes the call's plan. It stays valid until the next call on `all`. */
kiln_status plans_get(plans *all, device_store *s, const invocation *c, plan **found);
/* Frees those of one program, or all if that is null. */
void plans_drop(plans *all, device *d, const program *of);
/* Queues a run: directly the first time, since the shape may never come again, and as a recording after that.
 */
kiln_status plan_run(plan *p, device *d);

/* A profile that is being made. Zero is an empty one; kiln_profile_free frees it. */
typedef struct profiler {
    kiln_profile profile;
    arena arena;
    LIST(kiln_kernel_profile) kernels;
} profiler;

/* Adds the time that each of the plan's steps adds to a run. The plan must have been run. */
kiln_status profiler_add(profiler *to, const plan *p, kiln_engine *engine);
