/* The fuser's passes, in the order they run. Until the last, memory is reached by OP_LOAD. */
#pragma once

#include "fuse/fuse.h"

/* What the passes know of one node. */
typedef struct work {
    const node *node;
    int users;        /* nodes that read it */
    const node *host; /* the latest node that is not a map, and that it reads through maps alone */
    int output;       /* its position among the outputs, or -1 */
    LIST(group *) readers;
    int producer; /* the position of the group that stores it, or -1 */

    kiln_type operand;   /* what a product would round it to, if one reads it */
    unsigned last_dims;  /* a bit for each dimension that the products reading it would like innermost */
    unsigned inner_dims; /* and for each that one of them walks only along its inner axes */
    signed char risky;   /* of a constant: 1 if it may not fit 16 bits, -1 if it does, 0 until asked */
    bool laid_out, written;
    buffer buffer;
} work;

typedef struct fuser {
    graph *graph;
    arena *arena;
    fuse_options options;
    table works;
    fusion result;
} fuser;

/* Matrix units take operands in runs of this many elements. */
enum { OPERAND_RUN = 8 };
enum { LARGE_CONSTANT = 1 << 14 }; /* under this, float32 costs nothing */

work *work_of(fuser *f, const node *n);
/* True if no group computes the node. */
bool is_given(const fuser *f, const node *n);
/* True for a map that could be the epilogue of a product. */
bool follows_product(fuser *f, const node *n);
int64_t element_count(const node *n);
/* True if a kernel could not bind all that these groups, or this node, read and write. Either may be null. */
bool exceeds_slots(fuser *f, const group *gr, const group *other, const node *n);
void add_origin(group *gr, const char *origin);
void drop_null_groups(fuser *f);
/* Null if the group does not store `n`. */
const store *store_of(const group *gr, const node *n);
/* The position in memory that a load reads, once its buffer is laid out. */
expr load_position(fuser *f, expr load);

/* product.c */
bool is_product(const fuser *f, const node *n);
/* The group that computes `n` alone. */
group *group_of(fuser *f, const node *n);
/* The same for a product, even one with a lone row, such as attention has when it decodes; else null. */
group *group_of_product(fuser *f, const node *n);
/* The group that makes the writes of a NODE_UPDATE, after group_of has given it its first elements. */
group *group_of_update(fuser *f, const node *n);
/* What the two factors may be rounded to. */
kiln_type operand_type(const fuser *f, expr a, expr b);

/* attention.c: the group for a product that ends an attention, or null. */
group *match_attention(fuser *f, const node *n);

/* absorb.c: gives each stored node a group, which takes in the nodes that need not be stored. */
void absorb_nodes(fuser *f, const node *const *outputs, int count);

/* merge.c */
void hoist_branches(fuser *f);
void merge_epilogues(fuser *f);
void merge_siblings(fuser *f);

/* split.c */
void split_long_folds(fuser *f);
void split_wide_maps(fuser *f);

/* layout.c */
void note_operands(fuser *f);
void choose_layout(fuser *f, group *gr);
/* How far apart in memory a load's elements are along an axis, on average; 0 if it does not use the axis. */
double load_stride(fuser *f, expr load, expr variable);

/* precision.c */
/* The 16-bit type that float32 may be stored as, or KILN_FLOAT32. */
kiln_type narrow_type(const fuser *f);
void choose_types(fuser *f, group *gr);
/* True if a value may be too large or too fine for 16 bits. */
bool is_risky(fuser *f, expr e);

/* norm.c */
void fold_norms(fuser *f);

/* window.c: null if the product's first factor is no such thing. */
const window *find_window(fuser *f, const group *gr);

/* pack.c */
/* True for a value that follows from constants alone. */
bool is_packable(expr e);
void pack_constants(fuser *f, group *gr);
