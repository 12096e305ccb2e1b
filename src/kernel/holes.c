/* Fills the holes of the tensor-core templates: how operands are found, and what becomes of the result. */
#include "kernel/schedule.h"

extern const char template_mma[];

enum { RUN = 8 };

roles collapse_roles(group *gr, code *c) {
    roles r;
    r.batch = group_collapse(gr, &gr->batch, code_variable_number(c));
    r.row = group_collapse(gr, &gr->rows, code_variable_number(c));
    r.column = group_collapse(gr, &gr->columns, code_variable_number(c));
    r.key = group_collapse(gr, &gr->keys, code_variable_number(c));
    r.inner = group_collapse(gr, &gr->inner, code_variable_number(c));
    return r;
}

/* A hole's parameter for a variable; nameless if the variable has only the value 0. */
static const char *parameter(printer *p, expr variable) {
    return variable->op == OP_VARIABLE ? arena_format(p->out.arena, "position %s", print_value(p, variable))
                                       : "position";
}

void print_operand_hole(printer *p, const char *name, expr operand, const roles *r, expr across, expr along,
                        expr length) {
    graph *g = operand->graph;
    expr run = ex_variable(MAX_VARIABLES - 1, graph_size(ex_floordivi(length, RUN))),
         first = ex_muli(run, RUN);
    /* A variable that may pass the extent, so that the guard is not simplified away. */
    expr padded = ex_variable(MAX_VARIABLES - 2, graph_size(length));
    operand = ex_guarded(ex_lt(padded, role_size(along)), ex_substitute_one(operand, along, padded));
    print_open(p, "DEVICE void %s(PARAMETERS, u32 to, bool valid, %s, %s, %s)", name, parameter(p, r->batch),
               parameter(p, across), parameter(p, run));
    lanes reads = lanes_of_place(operand, padded, first, RUN);
    if (lanes_adjoin(&reads) && reads.at[0]->storage == p->group->operands) {
        const char *guard = print_value(p, reads.at[0]->args[0]),
                   *index = print_value(p, reads.at[0]->args[1]);
        print_line(p, "copy_async(to, s%d + %s, valid && %s);", (int)reads.at[0]->value.i, index, guard);
    } else {
        lanes values = lanes_of(operand, padded, first, RUN);
        text list = {.arena = g->arena};
        for (int i = 0; i < RUN; i++)
            text_add_item(&list, print_value(p, values.at[i]));
        print_line(p, "store_run(to, valid, %s);", text_string(&list));
    }
    print_close(p);
}

void print_epilogue_holes(printer *p, const roles *r, int width) {
    graph *g = p->group->graph;
    expr run = ex_variable(MAX_VARIABLES - 1, graph_size(ex_floordivi(role_size(r->column), width)));
    code stores = code_create(g);
    exprs all = {0}, reads = {0};
    EACH (s, p->group->stores) {
        lanes places = lanes_of_place(s->place, r->column, ex_muli(run, width), width);
        lanes values = lanes_of(s->value, r->column, ex_muli(run, width), width);
        code_store(&stores, &places, &values);
        for (int i = 0; i < width; i++)
            ex_collect(values.at[i], OP_READ, &all);
    }
    EACH (read, all)
        if (!((*read)->has & HAS_RESULT))
            PUSH(g->arena, reads, *read);
    const char *where =
        arena_format(g->arena, "%s, %s, %s", parameter(p, r->batch), parameter(p, r->row), parameter(p, run));

    print_line(p, "struct fetched {");
    for (int i = 0; i < reads.count; i++)
        print_line(p, "    %s f%d;", raw_type(p, reads.items[i]), i);
    print_line(p, "};");

    print_open(p, "DEVICE void fetch(PARAMETERS, fetched &inputs, %s)", where);
    for (int i = 0; i < reads.count; i++)
        print_line(p, "inputs.f%d = %s;", i, print_raw(p, reads.items[i]));
    print_close(p);

    print_open(p, "DEVICE void finish(PARAMETERS, const fetched &inputs, const f32 *result, %s)", where);
    for (int i = 0; i < reads.count; i++)
        print_assume(p, reads.items[i], arena_format(g->arena, "inputs.f%d", i));
    print_code(p, &stores);
    print_close(p);
}

void print_score_hole(printer *p, const roles *r) {
    print_open(p, "DEVICE f32 score(PARAMETERS, f32 product, %s, %s, %s)", parameter(p, r->batch),
               parameter(p, r->row), parameter(p, r->key));
    print_assume(p, ex_result(p->group->graph, T_F32), "product");
    print_line(p, "return %s;", print_value(p, p->group->score));
    print_close(p);
}

generated assemble_template(printer *p, const char *kind, const char *settings, const char *template_text) {
    arena *a = p->out.arena;
    const char *body = arena_format(a, "%s\n#define PARAMETERS %s\n#define ARGUMENTS %s\n%s\n%s\n%s",
                                    print_index_types(p), print_parameters(p), print_arguments(p),
                                    template_mma, text_string(&p->out), template_text);
    return assemble_kernel(p, kind,
                           arena_format(a, "#define BF16 %d\n%s", p->group->operands == KILN_BFLOAT16, settings),
                           body);
}
