/* Checks a call's tensors against the model, and queues its plan. */
#include "base/text.h"
#include "runtime/model.h"

enum { MAX_BINDINGS = 1 << 16 };

typedef struct run {
    kiln_model *model;
    const kiln_binding *inputs;
    kiln_binding *outputs;
    int input_count, output_count;
    bool *created; /* by output */
    plan *plan;
    arena *arena;
} run;

static const char *input_names(const run *r, const view *except_given) {
    text names = {.arena = r->arena};
    for (int i = 0; i < r->model->file.graph.input_count; i++)
        if (!except_given || !except_given[i].type)
            text_add_item(&names, r->model->file.graph.inputs[i].name);
    return names.length ? names.chars : "none";
}

static void check_binding(const run *r, const kiln_binding *b, bool needs_tensor) {
    if (!b->name || (needs_tensor && !b->tensor))
        arena_fail(r->arena, KILN_ERROR_ARGUMENT,
                   "each input needs a name and a tensor, and each output a name");
    if (b->tensor && b->tensor->engine != r->model->engine)
        arena_fail(r->arena, KILN_ERROR_ARGUMENT, "the tensor for '%s' belongs to another engine", b->name);
}

static void check_input(const run *r, const kiln_value_info *info, const view *given) {
    bool fits = given->type == info->type && (info->shape.rank < 0 || info->shape.rank == given->shape.rank);
    for (int d = 0; fits && d < info->shape.rank; d++)
        fits = info->shape.dims[d] < 0 || info->shape.dims[d] == given->shape.dims[d];
    if (!fits)
        arena_fail(r->arena, KILN_ERROR_ARGUMENT, "input '%s' is %s, but the model expects %s", info->name,
                   describe_tensor(given->type, &given->shape, NULL).chars,
                   describe_tensor(info->type, &info->shape, info->dim_names).chars);
}

/* In the file's order. */
static const view *gather_inputs(const run *r) {
    const onnx_graph *source = &r->model->file.graph;
    view *views = NEW(r->arena, view, source->input_count);
    for (int i = 0; i < r->input_count; i++) {
        const kiln_binding *b = &r->inputs[i];
        check_binding(r, b, true);
        int at = i, tried = 0; /* callers mostly keep the file's order */
        for (; tried < source->input_count; tried++)
            if (!strcmp(source->inputs[at = (i + tried) % source->input_count].name, b->name))
                break;
        if (tried == source->input_count)
            arena_fail(r->arena, KILN_ERROR_ARGUMENT, "the model has no input '%s'; its inputs are: %s",
                       b->name, input_names(r, NULL));
        if (views[at].type)
            arena_fail(r->arena, KILN_ERROR_ARGUMENT, "input '%s' is given twice", b->name);
        check_input(r, &source->inputs[at], &b->tensor->view);
        views[at] = b->tensor->view;
    }
    if (r->input_count < source->input_count)
        arena_fail(r->arena, KILN_ERROR_ARGUMENT, "these inputs are missing: %s", input_names(r, views));
    return views;
}

static binding place_output(const run *r, int i, kiln_type type, const kiln_shape *sizes) {
    kiln_binding *b = &r->outputs[i];
    if (!b->tensor) {
        arena_check(r->arena, tensor_create(r->model->engine, type, sizes, &b->tensor));
        r->created[i] = true;
    }
    const view *given = &b->tensor->view;
    if (given->type != type || !shapes_equal(&given->shape, sizes))
        arena_fail(r->arena, KILN_ERROR_ARGUMENT, "the tensor for output '%s' is %s, but the run gives %s",
                   b->name, describe_tensor(given->type, &given->shape, NULL).chars,
                   describe_tensor(type, sizes, NULL).chars);
    for (int k = 0; !r->created[i] && k < r->input_count + i; k++)
        if (b->tensor == (k < r->input_count ? r->inputs[k] : r->outputs[k - r->input_count]).tensor)
            arena_fail(r->arena, KILN_ERROR_ARGUMENT,
                       "the tensor for output '%s' is bound to another value too", b->name);
    return given->place;
}

static void queue(void *data) {
    run *r = data;
    kiln_model *m = r->model;
    r->created = NEW(r->arena, bool, r->output_count);
    const view *inputs = gather_inputs(r);
    const char **wanted = NEW(r->arena, const char *, r->output_count);
    for (int i = 0; i < r->output_count; i++) {
        check_binding(r, &r->outputs[i], false);
        wanted[i] = r->outputs[i].name;
    }
    int64_t *symbols = NEW(r->arena, int64_t, r->input_count * KILN_MAX_RANK);
    binding *places = NEW(r->arena, binding, r->input_count + r->output_count);
    invocation c = {.symbols = symbols, .places = places, .input_count = r->input_count};
    arena_check(r->arena, model_program(m, inputs, wanted, r->output_count, symbols, &c.program));
    for (int i = 0; i < r->input_count; i++)
        places[i] = inputs[i].place;
    for (int i = 0; i < r->output_count; i++) {
        kiln_shape sizes = program_output_shape(c.program, i, symbols);
        places[r->input_count + i] = place_output(r, i, c.program->fusion.buffers.items[i]->type, &sizes);
    }
    arena_check(r->arena, plans_get(&m->plans, &m->store, &c, &r->plan));
    arena_check(r->arena, plan_run(r->plan, m->engine->device));
    m->stats.kernels = (size_t)r->plan->count;
}

static kiln_status run_model(kiln_model *m, const kiln_binding *inputs, size_t input_count,
                             kiln_binding *outputs, size_t output_count, kiln_profile **profile) {
    if (!m || (input_count && !inputs) || (output_count && !outputs) ||
        MAX(input_count, output_count) > MAX_BINDINGS)
        return fail(KILN_ERROR_ARGUMENT,
                    "a run needs a model, and arrays of as many inputs and outputs as it is told");
    mutex_lock(m->engine->lock);
    run r = {m, inputs, outputs, (int)input_count, (int)output_count, .arena = &m->run_arena};
    kiln_status status = arena_try(r.arena, queue, &r);
    if (status == KILN_OK && profile)
        status = engine_wait(m->engine);
    if (status == KILN_OK && profile)
        status = plan_profile(r.plan, m->engine, profile);
    for (int i = 0; status != KILN_OK && r.created && i < r.output_count; i++)
        if (r.created[i]) {
            tensor_destroy(outputs[i].tensor);
            outputs[i].tensor = NULL;
        }
    arena_reset(r.arena);
    mutex_unlock(m->engine->lock);
    return status;
}

kiln_status kiln_model_run(kiln_model *model, const kiln_binding *inputs, size_t input_count,
                           kiln_binding *outputs, size_t output_count) {
    return run_model(model, inputs, input_count, outputs, output_count, NULL);
}

kiln_status kiln_model_profile(kiln_model *model, const kiln_binding *inputs, size_t input_count,
                               kiln_binding *outputs, size_t output_count, kiln_profile **profile) {
    if (!profile)
        return fail(KILN_ERROR_ARGUMENT, "kiln_model_profile needs a place for the profile");
    *profile = NULL;
    return run_model(model, inputs, input_count, outputs, output_count, profile);
}
