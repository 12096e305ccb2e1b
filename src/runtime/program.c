#include "runtime/program.h"

#include "kernel/generate.h"

/* The evaluator takes the group itself, and all the symbols. */
static step host_step(device *d, const group *gr) {
    arena *a = gr->graph->arena;
    kernel *k = NEW(a, kernel, 1);
    *k = (kernel){.name = gr->kind == GROUP_PRODUCT ? "product"
                          : gr->inner.rank          ? "fold"
                                                    : "map",
                  .group = gr,
                  .slot_count = gr->slots.count};
    arena_check(a, d->api->build(d, &k, 1));
    return (step){.group = gr, .kernel = k, .groups = ex_index(gr->graph, 1), .schedule = "evaluated"};
}

static void build_steps(device_store *s, program *p) {
    arena *a = p->graph->arena;
    device *d = s->engine->device;
    int count = p->fusion.groups.count;
    p->steps = NEW(a, step, count);
    if (d->target.dialect == DIALECT_HOST) {
        for (int i = 0; i < count; i++)
            p->steps[i] = host_step(d, p->fusion.groups.items[i]);
        return;
    }
    const kernel **kernels = NEW(a, const kernel *, count);
    for (int i = 0; i < count; i++) {
        generated made = generate_kernel(p->fusion.groups.items[i], &d->target);
        kernels[i] = COPY(a, kernel, &made.kernel, 1);
        p->steps[i] = (step){
            p->fusion.groups.items[i], NULL, made.groups, made.step, made.sizes, made.faults, made.schedule};
    }
    store_kernels(s, a, kernels, count);
    for (int i = 0; i < count; i++)
        p->steps[i].kernel = kernels[i];
}

program *program_compile(device_store *s, graph *g, const node *const *outputs, int count,
                         kiln_precision precision) {
    program *p = NEW(g->arena, program, 1);
    p->graph = g;
    p->output_count = count;
    p->fusion = fuse(g, outputs, count,
                     &(fuse_options){.target = &s->engine->device->target, .precision = precision});
    build_steps(s, p);
    p->weights = NEW(g->arena, binding, p->fusion.buffers.count);
    store_weights(s, g->arena, p->fusion.buffers.items, p->fusion.buffers.count, p->weights);
    p->last_use = NEW(g->arena, int, p->fusion.buffers.count);
    for (int i = 0; i < p->fusion.groups.count; i++)
        EACH (used, p->steps[i].group->slots)
            p->last_use[used->buffer->number] = i;
    return p;
}
