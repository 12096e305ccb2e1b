/* Writes kernel IR as source text, in any dialect. */
#pragma once

#include "base/text.h"
#include "kernel/code.h"
#include "kernel/dialect.h"
#include "kernel/generate.h"

#define FORMAT(p, ...) arena_format((p)->out.arena, __VA_ARGS__)

/* A way in which a shader reaches a slot. */
typedef struct slot_access {
    int slot, width, bytes;
    bool write;
} slot_access;

typedef struct printer {
    const group *group;
    const target *target;
    bool independent;
    text out;
    int depth, temporaries;
    table names;    /* of the expressions that are in scope */
    exprs in_scope; /* in the order they were named; null where a scope opens */
    exprs passing;  /* those that depend on state, named only until a statement may change it */

    /* What the text needs of its kernel's signature. */
    exprs sizes; /* uniform indices, passed by value */
    bool wide;   /* an index may not fit 32 bits */
    int map_count;
    map_form maps[MAX_MAPS];
    bool faults; /* it takes the fault word as a last slot */

    /* And of a shader. */
    bool matrices;
    bool pairs;                          /* it is known to be wide from the start */
    unsigned types_used, types_in_maths; /* a bit for each arith */
    LIST(slot_access) accesses;
    spills spills;
} printer;

printer printer_create(const group *gr, const target *t, bool independent);
PRINTF(2, 3) void print_line(printer *p, const char *format, ...);
/* Both end a line with a brace. Names given between them are forgotten. */
PRINTF(2, 3) void print_open(printer *p, const char *format, ...);
void print_close(printer *p);

const char *arith_name(printer *p, arith type);
const char *slot_name(printer *p, int slot_number);
/* Writes what `e` needs, and returns text for its value. */
const char *print_value(printer *p, expr e);
/* The same for a read's elements as they lie in memory, and their type. */
const char *print_raw(printer *p, expr read);
const char *raw_type(printer *p, expr read);
/* Says that the text `name` already holds `e`, or a read's raw elements. */
void print_assume(printer *p, expr e, const char *name);
void print_code(printer *p, const code *c);

/* These come last, once all that the kernel needs is known. */
const char *print_kernel_parameters(printer *p);
/* Those that a template's holes share. */
const char *print_parameters(printer *p);
const char *print_arguments(printer *p);
const char *print_slot_setup(printer *p);
const char *print_index_types(const printer *p);
