#include <inttypes.h>

#include "kernel/schedule.h"

enum { CLASS_RATIO = 8, FIRST_CLASS = 64, LAST_CLASS = 4096 };

int64_t typical_size(expr size) {
    if (ex_is_constant(size))
        return size->value.i;
    int64_t limit = FIRST_CLASS;
    while (limit <= LAST_CLASS && !graph_decide(ex_le(size, ex_index(size->graph, limit))))
        limit *= CLASS_RATIO;
    return MAX(limit / 2, size->lo);
}

code code_start(expr groups, int threads, expr ids[2]) {
    ids[0] = ex_variable(VARIABLE_GROUP, graph_size(groups));
    ids[1] = ex_variable(VARIABLE_THREAD, ex_index(groups->graph, threads));
    return code_create(groups->graph);
}

expr role_size(expr role) {
    return role->op == OP_VARIABLE ? ex_extent(role) : ex_like(role, 1);
}

generated assemble_kernel(const printer *p, const char *kind, const char *settings, const char *body) {
    arena *a = p->out.arena;
    settings = arena_format(a, "#define OVERLAPS %d\n%s", p->target->overlaps, settings);
    const char *name =
        arena_format(a, "%s_%016" PRIx64, kind, hash_mix(hash_string(settings), hash_string(body)));
    return (generated){
        .kernel = {.name = name,
                   .source = arena_format(a, "%s%s\n#define KERNEL_NAME %s\n%s#undef KERNEL_NAME\n", settings,
                                          dialect_of(p->target)->preamble, name, body),
                   .slot_count = p->group->slots.count + p->faults,
                   .size_count = p->sizes.count,
                   .wide = p->wide,
                   .cluster = 1},
        .step = p->group->step,
        .sizes = p->sizes,
        .faults = p->faults,
    };
}

generated finish_kernel(const group *gr, const target *t, const char *kind, code *c, const expr ids[2]) {
    printer p = printer_create(gr, t);
    int threads = (int)role_size(ids[1])->value.i;
    if (t->overlaps)
        code_fetch_constants_early(c, gr);
    p.depth = 1;
    print_line(&p, "position i0 = GROUP_ID, i1 = THREAD_ID;");
    print_code(&p, c);
    const char *body =
        arena_format(p.out.arena, "KERNEL(%d) KERNEL_NAME(%s) {\n    %s\n%s%s}\n", threads,
                     print_parameters(&p), print_index_types(&p), print_slot_setup(&p), text_string(&p.out));
    generated made = assemble_kernel(&p, kind, "", body);
    made.kernel.threads = threads;
    made.groups = role_size(ids[0]);
    return made;
}

generated generate_kernel(const group *gr, const target *t) {
    group *copy = group_clone(gr);
    if (gr->kind == GROUP_LOOP)
        return generate_loop(copy, t);
    if (gr->kind == GROUP_ATTENTION)
        return generate_attention(copy, t);
    return t->has_mma && kiln_type_bits(gr->operands) == 16 ? generate_gemm(copy, t)
                                                            : generate_tiled(copy, t);
}
