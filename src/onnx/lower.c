#include "onnx/lower.h"

#include "base/text.h"
#include "onnx/operator.h"

/* A named value of the source. */
typedef struct value {
    const node *node;          /* null until it is lowered */
    const onnx_tensor *tensor; /* of an initializer */
    bool needed;
} value;

typedef struct scope {
    graph *graph;
    table values; /* by name */
} scope;

static void declare(scope *s, const char *name, value v) {
    if (*name)
        table_set_named(&s->values, name, COPY(s->graph->arena, value, &v, 1));
}

static void declare_all(scope *s, const onnx_graph *source, const node *const *inputs) {
    for (int k = 0; k < source->input_count; k++)
        declare(s, source->inputs[k].name, (value){.node = inputs[k]});
    for (int k = 0; k < source->initializer_count; k++)
        declare(s, source->initializers[k].name, (value){.tensor = &source->initializers[k]});
    for (int n = 0; n < source->node_count; n++)
        for (int k = 0; k < source->nodes[n].output_count; k++)
            declare(s, source->nodes[n].outputs[k], (value){0});
}

static value *find(const scope *s, const char *name) {
    return table_get_named(&s->values, name);
}

static const node *node_named(const scope *s, const char *name) {
    value *v = find(s, name);
    if (v && v->tensor && !v->node)
        v->node = call_constant(&(call){.graph = s->graph}, v->tensor);
    if (!v || !v->node)
        graph_fail(s->graph, KILN_ERROR_MODEL, "nothing gives the value '%s'", name);
    return v->node;
}

/* ---- What is needed ---- */

static _Noreturn void fail_unknown(graph *g, const onnx_graph *source, const char *name) {
    text outputs = {g->arena};
    for (int k = 0; k < source->output_count; k++)
        text_add_item(&outputs, source->outputs[k].name);
    graph_fail(g, KILN_ERROR_ARGUMENT, "the model has no value named '%s'; its outputs are: %s", name,
               text_string(&outputs));
}

static bool is_needed(const scope *s, const onnx_node *n) {
    for (int k = 0; k < n->output_count; k++) {
        const value *v = find(s, n->outputs[k]);
        if (v && v->needed)
            return true;
    }
    return false;
}

static void need_inputs(const scope *s, const onnx_node *n) {
    for (int k = 0; k < n->input_count; k++) {
        value *v = find(s, n->inputs[k]);
        if (v)
            v->needed = true;
    }
}

/* ---- One node ---- */

typedef struct step {
    const scope *scope;
    const onnx_node *source;
} step;

static void check_input_count(call *c) {
    const lowering *l = c->lowering;
    int count = c->source->input_count;
    REQUIRE(c, count >= l->least, "it has %d inputs, but needs at least %d", count, l->least);
    REQUIRE(c, count <= l->most, "it has %d inputs, but takes at most %d", count, l->most);
}

static void run_step(void *data) {
    const step *st = data;
    const onnx_node *source = st->source;
    graph *g = st->scope->graph;
    const char *lack = NULL;
    call c = {
        .graph = g,
        .source = source,
        .lowering = lowering_find(g->arena, source, &lack),
        .inputs = NEW(g->arena, const node *, source->input_count),
        .outputs = NEW(g->arena, const node *, source->output_count),
    };
    if (!c.lowering)
        graph_fail(g, KILN_ERROR_UNSUPPORTED, "unsupported %s", lack);
    check_input_count(&c);
    for (int k = 0; k < source->input_count; k++)
        if (*source->inputs[k])
            c.inputs[k] = node_named(st->scope, source->inputs[k]);

    call_set_output(&c, 0, c.lowering->lower(&c));

    for (int k = 0; k < source->output_count; k++) {
        if (!call_wants(&c, k))
            continue;
        REQUIRE(&c, c.outputs[k], "the operator has no output %d ('%s')", k, source->outputs[k]);
        call_check_count(&c, &c.outputs[k]->shape);
        find(st->scope, source->outputs[k])->node = c.outputs[k];
    }
}

static void lower_node(const scope *s, const onnx_node *source) {
    graph *g = s->graph;
    g->origin =
        *source->name ? source->name : arena_format(g->arena, "%s:%s", source->op, source->outputs[0]);
    kiln_status status = arena_try(g->arena, run_step, &(step){s, source});
    if (status != KILN_OK)
        graph_fail(g, status, "node '%s' (%s): %s", g->origin, source->op, kiln_error_message());
}

void lower_graph(graph *g, const onnx_graph *source, const node *const *inputs, const char *const *wanted,
                 int wanted_count, const node **results) {
    scope s = {g, {g->arena}};
    declare_all(&s, source, inputs);
    for (int k = 0; k < wanted_count; k++) {
        value *v = find(&s, wanted[k]);
        if (!v)
            fail_unknown(g, source, wanted[k]);
        v->needed = true;
    }
    for (int n = source->node_count - 1; n >= 0; n--)
        if (is_needed(&s, &source->nodes[n]))
            need_inputs(&s, &source->nodes[n]);

    const char *outer_origin = g->origin;
    for (int n = 0; n < source->node_count; n++)
        if (is_needed(&s, &source->nodes[n]))
            lower_node(&s, &source->nodes[n]);
    g->origin = outer_origin;
    for (int k = 0; k < wanted_count; k++)
        results[k] = node_named(&s, wanted[k]);
}
