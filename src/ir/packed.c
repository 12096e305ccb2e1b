/* Elements of less than a byte: packed at the graph's boundary, and one to a byte inside it. */
#include "ir/internal.h"

static expr low_bits(expr x, int count) {
    int64_t mask = (int64_t)(UINT64_MAX >> (64 - count));
    return ex_binary(OP_AND, x, ex_constant(x->graph, x->type, (scalar){.i = mask}));
}

expr regrouped_at(const node *n, int axis, int from, int to, indices i) {
    graph *g = n->graph;
    arith type = MAX(from, to) > 32 ? T_U64 : T_U32;
    int unit = MIN(from, to); /* counting in the widest common unit keeps the indices simple */
    while (from % unit || to % unit)
        unit--;
    expr start = ex_muli(i.at[axis], to / unit), first = ex_floordivi(start, from / unit);
    expr skipped = ex_muli(ex_floormodi(start, from / unit), unit), last = ex_index(g, to - 1);
    i.at[axis] = first;
    expr total =
        ex_binary(OP_SHR, low_bits(ex_convert(node_at(n, &i), type), from), ex_convert(skipped, type));
    for (int64_t k = 1; k * from < to + from - unit; k++) {
        i.at[axis] = ex_addi(first, k);
        expr place = ex_sub(ex_index(g, k * from), skipped);
        expr needed = ex_and(ex_le(place, last), ex_lt(i.at[axis], n->shape.at[axis]));
        expr field = low_bits(ex_convert(ex_guarded(needed, node_at(n, &i)), type), from);
        total = ex_binary(OP_OR, total, ex_binary(OP_SHL, field, ex_convert(ex_min(place, last), type)));
    }
    return low_bits(total, to);
}

expr regrouped_count(expr count, int from, int to) {
    return graph_size(ex_ceildivi(ex_muli(count, from), to));
}

expr ex_wrapped(expr a, kiln_type type) {
    int bits = kiln_type_bits(type);
    expr low = low_bits(ex_convert(a, T_I32), bits), sign = ex_like(low, 1 << (bits - 1));
    return type_carrier(type) == KILN_INT8 ? ex_sub(ex_binary(OP_XOR, low, sign), sign) : low;
}

shape packed_shape(graph *g, kiln_type type, shape s) {
    graph_indices(&s);
    return (shape){1, {regrouped_count(shape_count(g, &s), kiln_type_bits(type), 8)}};
}

const node *packed_elements(const node *bytes, kiln_type type, shape s) {
    indices i = graph_indices(&s), flat = {1, {shape_flatten(bytes->graph, &s, &i)}};
    return graph_map(type, s, ex_wrapped(regrouped_at(bytes, 0, 8, kiln_type_bits(type), flat), type));
}

const node *graph_output(const node *n) {
    if (!node_is_tensor(n) || !type_is_packed(n->type))
        return n;
    graph *g = n->graph;
    shape s = packed_shape(g, n->type, n->shape), flat = {1, {shape_count(g, &n->shape)}};
    if (shape_is_empty(&s))
        return graph_map(KILN_UINT8, s, ex_number(g, T_I32, 0));
    indices at = shape_unflatten(&n->shape, graph_indices(&flat).at[0]);
    const node *row = graph_map(n->type, flat, node_at(n, &at));
    expr byte = regrouped_at(row, 0, kiln_type_bits(n->type), 8, graph_indices(&s));
    return graph_map(KILN_UINT8, s, ex_convert(byte, T_I32));
}
