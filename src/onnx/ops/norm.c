/* Normalisations. */
#include "onnx/ops/elementwise.h"
#include "onnx/ops/reduce.h"
#include "onnx/ops/view.h"

/* Both keep the rank of their source, and have the type of its arithmetic. */
typedef struct moments {
    const node *mean, *variance;
} moments;

/* The variance is taken about the mean, since E[x²] - E[x]² cancels to noise where the mean is large. */
static moments moments_of(const node *x, const reduction *r) {
    kiln_type wide = type_widened(x->type);
    const node *mean = reduction_mean(r, wide, node_at(x, &r->at));
    expr deviation = ex_sub(node_at(x, &r->at), node_at(mean, &r->outer));
    return (moments){mean, reduction_mean(r, wide, ex_mul(deviation, deviation))};
}

static expr deviation_of(call *c, expr variance) {
    return ex_unary(OP_SQRT, ex_offset(variance, call_float(c, "epsilon", 1e-5F)));
}

static const node *lower_layer_norm(call *c) {
    const node *x = call_data(c, 1), *scale = call_input_alike(c, 1), *bias = call_optional_alike(c, 2);
    shape s = x->shape;
    reduction r = reduction_over(x, axis_range(call_axis(c, call_int(c, "axis", -1), s.rank), s.rank));
    moments m = moments_of(x, &r);
    const node *inverse =
        graph_map(m.mean->type, r.shape, ex_reciprocal(deviation_of(c, node_at(m.variance, &r.outer))));

    kiln_type stash = call_type(c, call_int(c, "stash_type", KILN_FLOAT32));
    REQUIRE(c, type_in(stash, FLOATS), "'stash_type' cannot be %s", kiln_type_name(stash));
    if (call_wants(c, 1))
        call_set_output(c, 1, node_cast(m.mean, stash));
    if (call_wants(c, 2))
        call_set_output(c, 2, node_cast(inverse, stash));

    indices i = graph_indices(&s);
    expr y = ex_mul(ex_sub(node_at(x, &i), reduced_at(m.mean, &i)), reduced_at(inverse, &i));
    y = ex_mul(y, broadcast_at(c, scale, &s, &i));
    return graph_map(x->type, s, bias ? ex_add(y, broadcast_at(c, bias, &s, &i)) : y);
}

/* ---- BatchNormalization ---- */

/* The axes that have statistics of their own, as a part of a shape or of indices. */
static shape channel_part(call *c, const shape *s, int64_t if_none) {
    if (s->rank == 1)
        return (shape){1, {ex_index(c->graph, if_none)}};
    return shape_part(s, 1, call_int(c, "spatial", 1) ? 2 : s->rank);
}

static const node *channel_input(call *c, int index, const shape *channels) {
    const node *n = call_input(c, index, FLOATS);
    REQUIRE(c, shape_same(&n->shape, channels), "input %d ('%s') has shape %s, but the channels have %s",
            index, c->source->inputs[index], shape_text(c->graph, &n->shape), shape_text(c->graph, channels));
    return n;
}

/* Gives `output` the running statistic, moved towards the batch's, and returns the batch's. */
static const node *update_statistic(call *c, int output, const node *running, const node *of_batch) {
    shape s = running->shape;
    indices i = graph_indices(&s);
    of_batch = node_reshaped(of_batch, s);
    double momentum = call_float(c, "momentum", 0.9F);
    expr old = node_at(running, &i), fresh = ex_convert(node_at(of_batch, &i), old->type);
    call_set_output(
        c, output,
        graph_map(running->type, s, ex_add(ex_scale(old, momentum), ex_scale(fresh, 1 - momentum))));
    return of_batch;
}

static const node *lower_batch_norm(call *c) {
    const node *x = call_data(c, 1);
    shape s = x->shape, channels = channel_part(c, &s, 1);
    const node *gain = channel_input(c, 1, &channels), *bias = channel_input(c, 2, &channels);
    moments m = {channel_input(c, 3, &channels), channel_input(c, 4, &channels)};
    if (c->source->opset < 14 && call_wants(c, 1))
        graph_fail(c->graph, KILN_ERROR_UNSUPPORTED, "training mode is not supported before opset 14");
    if (call_int(c, "training_mode", 0)) {
        reduction r = reduction_over(x, axis_range(0, s.rank) & ~axis_range(1, 1 + channels.rank));
        moments of_batch = moments_of(x, &r);
        m.mean = update_statistic(c, 1, m.mean, of_batch.mean);
        m.variance = update_statistic(c, 2, m.variance, of_batch.variance);
    }

    arith type = arith_of(x->type);
    indices k = graph_indices(&channels);
    expr deviation = deviation_of(c, ex_convert(node_at(m.variance, &k), type));
    const node *scale =
        graph_map(arith_storage(type), channels, ex_div(ex_convert(node_at(gain, &k), type), deviation));
    expr centre = ex_mul(ex_convert(node_at(m.mean, &k), type), node_at(scale, &k));
    const node *shift = graph_map(scale->type, channels, ex_sub(ex_convert(node_at(bias, &k), type), centre));

    indices i = graph_indices(&s), channel = channel_part(c, &i, 0);
    return graph_map(x->type, s,
                     ex_add(ex_mul(node_at(x, &i), node_at(scale, &channel)), node_at(shift, &channel)));
}

const lowering norm_lowerings[] = {
    {"BatchNormalization", 7, 5, 5, FLOATS, lower_batch_norm, "epsilon momentum spatial training_mode"},
    {"LayerNormalization", 17, 2, 3, FLOATS, lower_layer_norm, "axis epsilon stash_type"},
    {0},
};
