/* The generators, and what they share. Each takes a group that it may rewrite, and a printer of that group.
 */
#pragma once

#include "kernel/print.h"

void list_loops(group *gr, const target *t, candidates *list);
generated generate_loop(group *gr, printer *p, const schedule *chosen);
/* These are for any dialect. */
void list_tiled(group *gr, const target *t, int zoom, candidates *list);
generated generate_tiled(group *gr, printer *p, const schedule *s);
void list_tiled_attentions(group *gr, const target *t, int zoom, candidates *list);
generated generate_tiled_attention(group *gr, printer *p, const schedule *s);
/* These fill in the tensor-core templates. */
void list_gemms(group *gr, const target *t, int zoom, candidates *list);
generated generate_gemm(group *gr, printer *p, const schedule *s);
void list_attentions(group *gr, const target *t, int zoom, candidates *list);
generated generate_attention(group *gr, printer *p, const schedule *s);

typedef struct attention_sizes {
    int64_t batch, rows, keys;
} attention_sizes;

attention_sizes typical_attention(const group *gr, int zoom);
/* True if `operand` is read close by for the next value of `variable`. */
bool neighbours_are_near(expr operand, expr variable);
/* True if two work groups with that much shared memory, of this kernel or of its neighbour, fit one
 * multiprocessor. */
bool leaves_room(size_t shared_bytes, const target *t);

/* How many work groups fit one multiprocessor, counting up to 4. */
int fitting_groups(int threads, int registers, size_t shared_bytes, const target *t);
/* What a work group asks for that uses `bytes`. */
size_t shared_claim(const schedule *s, size_t bytes, const target *t);
/* The registers that each thread may have, if a multiprocessor holds `groups` work groups. */
int register_limit(int threads, int groups);

/* Starts a kernel of `groups` work groups. `ids` receives the work group's number and the thread's. */
code code_start(expr groups, int threads, expr ids[2]);
/* Prints a kernel that code_start began. */
generated finish_kernel(printer *p, const char *kind, code *c, const expr ids[2]);

/* Names the kernel whose source is the dialect's preamble and `body`, in which the name is KERNEL_NAME.
 * `settings` come before the preamble. */
generated assemble_kernel(const printer *p, const char *kind, const char *settings, const char *body);

/* ---- Holes in templates (holes.c) ---- */

/* A role that has been collapsed into one variable, or the constant 0. */
typedef struct roles {
    expr batch, row, column, inner, key, plane;
} roles;

roles collapse_roles(group *gr, code *c);
expr role_size(expr role);
/* A hole's parameter for a variable; nameless if the variable has only the value 0. */
const char *hole_parameter(printer *p, expr variable);
/* Writes the hole `name`, which copies 16 bytes of `operand` to shared memory: those along `along`, at one
 * value of `across`. `along` is taken to be `length` long, and zero past its extent. */
void print_operand_hole(printer *p, const char *name, expr operand, const roles *r, expr across, expr along,
                        expr length);
/* What it takes to find one such run, in instructions. */
double operand_cost(const group *gr, expr operand, expr along);
/* True if such runs are gathered, and neighbouring values of `across` find theirs close together. */
bool lies_across(const group *gr, expr operand, expr across, expr along);
/* Takes the costly values that a whole row shares out of the stores, where `of_row` then stands for them. */
exprs take_row_values(group *gr);
/* Writes `row_values`, which computes those. */
void print_row_hole(printer *p, const roles *r, exprs values);
int count_summed_stores(const group *gr);
/* Writes `store_totals`, which makes the stores that are summed. */
void print_totals_hole(printer *p, const roles *r);
/* Writes `fetch_column`, `fetch` and `finish` for runs of `width` columns. */
void print_epilogue_holes(printer *p, const roles *r, int width);
/* Writes an attention's `score`. */
void print_score_hole(printer *p, const roles *r);
/* Writes `plain_product`. */
void print_product_hole(printer *p, const roles *r);
PRINTF(3, 4) void define(text *settings, const char *name, const char *format, ...);
typedef struct setting {
    const char *name;
    int value;
} setting;
/* Up to one with no name. */
void define_numbers(text *settings, const setting *each);
/* Wraps up the holes that `p` holds, and then the parts of a template, up to a null. `settings` is a series
 * of #define lines. */
generated assemble_template(printer *p, const char *kind, const text *settings, const char *const *parts);

/* ---- Holes for sm_90 (boxes.c) ---- */

/* True if the copy engine can fetch `operand` in boxes: BOX_WIDTH elements along `along`, in rows along
 * `across`. */
bool has_boxes(const group *gr, expr operand, expr across, expr along);
/* Writes the hole `name`, which starts copying such a box, and adds its map to the kernel's. */
void print_box_hole(printer *p, const char *name, expr operand, const roles *r, expr across, expr along,
                    int box_rows);
/* The same for a product's second factor, with each WEAVE columns in the order that gives a lane neighbours.
 */
enum { WEAVE = 32 };
bool has_woven_boxes(const group *gr, const roles *r);
void print_woven_hole(printer *p, const char *name, const roles *r, int box_rows);
/* Writes `start_product` for `columns` sums a row, with the first operand in shared memory or in registers.
 */
void print_wgmma(printer *p, int columns, bool from_registers);
