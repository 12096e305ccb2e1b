/* Picks the program that serves a call, or compiles one. */
#include <stdlib.h>

#include "onnx/lower.h"
#include "runtime/model.h"

enum { MAX_VARIANTS = 32 };

typedef struct request {
    kiln_model *model;
    const view *inputs;
    const char *const *wanted;
    int wanted_count;
    variant *variant;
} request;

/* Free dimensions of one name are one symbol, if they are equal in this call. */
static expr input_size(const request *r, graph *g, table *named, int input, int d) {
    const kiln_value_info *info = &r->model->file.graph.inputs[input];
    int64_t size = r->inputs[input].shape.dims[d];
    bool declared = info->shape.rank >= 0;
    bool literal = r->model->options.fixed_shapes || (declared && info->shape.dims[d] >= 0) || size < 1 ||
                   size > MAX_SYMBOL_VALUE;
    expr symbol = graph_symbol(g, size, literal ? size : 1, literal ? size : MAX_SYMBOL_VALUE);
    const char *name = declared && !literal ? info->dim_names[d] : NULL;
    expr earlier = name ? table_get_named(named, name) : NULL;
    if (earlier && graph_hint(earlier) == size && graph_same(earlier, symbol))
        return earlier;
    if (name && !earlier)
        table_set_named(named, name, symbol);
    return symbol;
}

static void compile(void *data) {
    const request *r = data;
    variant *v = r->variant;
    const onnx_graph *source = &r->model->file.graph;
    graph *g = graph_create(&v->arena);
    table named = {.arena = &v->arena};
    const node **inputs = NEW(&v->arena, const node *, source->input_count);
    v->ranks = NEW(&v->arena, int, source->input_count);
    for (int i = 0; i < source->input_count; i++) {
        shape sizes = {.rank = v->ranks[i] = r->inputs[i].shape.rank};
        for (int d = 0; d < sizes.rank; d++)
            sizes.at[d] = input_size(r, g, &named, i, d);
        inputs[i] = graph_input(g, i, r->inputs[i].type, sizes);
    }
    v->wanted = NEW(&v->arena, const char *, r->wanted_count);
    for (int i = 0; i < r->wanted_count; i++)
        v->wanted[i] = arena_format(&v->arena, "%s", r->wanted[i]);
    const node **outputs = NEW(&v->arena, const node *, r->wanted_count);
    lower_graph(g, source, inputs, v->wanted, r->wanted_count, outputs);
    v->program = program_compile(&r->model->store, g, outputs, r->wanted_count, r->model->options.precision);
}

static bool serves(const variant *v, const request *r, const int64_t *symbols) {
    if (v->program->output_count != r->wanted_count)
        return false;
    for (int i = 0; i < r->wanted_count; i++)
        if (strcmp(v->wanted[i], r->wanted[i]) != 0)
            return false;
    for (int i = 0; i < r->model->file.graph.input_count; i++)
        if (v->ranks[i] != r->inputs[i].shape.rank)
            return false;
    return graph_guards_hold(v->program->graph, symbols);
}

static void variant_free(variant *v) {
    arena_free(&v->arena);
    free(v);
}

void model_free_variants(kiln_model *m, int kept) {
    variant **link = &m->variants;
    for (; *link && kept > 0; kept--)
        link = &(*link)->next;
    while (*link) {
        variant *v = *link;
        *link = v->next;
        plans_drop(&m->plans, m->engine->device, v->program);
        variant_free(v);
    }
}

static kiln_status add_variant(request *r) {
    r->variant = calloc(1, sizeof(variant));
    if (!r->variant)
        return fail_memory();
    double start = now_microseconds();
    kiln_status status = arena_try(&r->variant->arena, compile, r);
    if (status != KILN_OK) {
        variant_free(r->variant);
        return status;
    }
    const program *p = r->variant->program;
    device_log(&r->model->engine->services, KILN_LOG_DETAIL,
               "compiled a program of %d kernels and %d guards in %d ms", p->fusion.groups.count,
               p->graph->guards.count, (int)((now_microseconds() - start) / 1000));
    r->model->stats.programs++;
    model_free_variants(r->model, MAX_VARIANTS - 1);
    return KILN_OK;
}

kiln_status model_program(kiln_model *m, const view *inputs, const char *const *wanted, int wanted_count,
                          int64_t *symbols, const program **found) {
    request r = {m, inputs, wanted, wanted_count, NULL};
    for (int i = 0, n = 0; i < m->file.graph.input_count; i++)
        for (int d = 0; d < inputs[i].shape.rank; d++)
            symbols[n++] = inputs[i].shape.dims[d];
    variant **link = &m->variants;
    while (*link && !serves(*link, &r, symbols))
        link = &(*link)->next;
    r.variant = *link;
    if (r.variant)
        *link = r.variant->next;
    else
        TRY(add_variant(&r));
    r.variant->next = m->variants;
    m->variants = r.variant;
    *found = r.variant->program;
    return KILN_OK;
}
