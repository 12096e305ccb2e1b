/* The generators, and what they share. Each takes a group that it may rewrite. */
#pragma once

#include "kernel/generate.h"
#include "kernel/print.h"

generated generate_loop(group *gr, const target *t);
/* A product with no matrix units, for any dialect. */
generated generate_tiled(group *gr, const target *t);
/* These fill in the tensor-core templates. */
generated generate_gemm(group *gr, const target *t);
generated generate_attention(group *gr, const target *t);

/* The size to schedule for. A symbolic one gives the middle of a broad class of sizes, and guards that class:
 * a schedule is right for any size, but fast only for some. */
int64_t typical_size(expr size);

/* Starts a kernel of `groups` work groups. `ids` receives the work group's number and the thread's. */
code code_start(expr groups, int threads, expr ids[2]);
/* Prints a kernel that code_start began. */
generated finish_kernel(const group *gr, const target *t, const char *kind, code *c, const expr ids[2]);

/* Names the kernel whose source is the dialect's preamble and `body`, in which the name is KERNEL_NAME.
 * `settings` come before the preamble. */
generated assemble_kernel(const printer *p, const char *kind, const char *settings, const char *body);

/* ---- Holes in templates (holes.c) ---- */

/* A role that has been collapsed into one variable, or the constant 0. */
typedef struct roles {
    expr batch, row, column, inner, key;
} roles;

roles collapse_roles(group *gr, code *c);
expr role_size(expr role);
/* Writes the hole `name`, which copies 8 elements of `operand` to shared memory: those along `along`, at one
 * value of `across`. `along` is taken to be `length` long, and zero past its extent. */
void print_operand_hole(printer *p, const char *name, expr operand, const roles *r, expr across, expr along,
                        expr length);
/* Writes `fetched`, `fetch` and `finish` for runs of `width` columns. */
void print_epilogue_holes(printer *p, const roles *r, int width);
/* Writes an attention's `score`. */
void print_score_hole(printer *p, const roles *r);
/* Wraps up the holes that `p` holds, and the template. `settings` is a series of #define lines. */
generated assemble_template(printer *p, const char *kind, const char *settings, const char *template_text);
