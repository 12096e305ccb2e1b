/* The table of operators, and what their lowerings are written with.
 *
 * A lowering builds the nodes of one ONNX node's outputs. It checks whatever it takes from the model before
 * using it, and keeps sizes symbolic. Failures leave by graph_fail; the driver adds the node's name. */
#pragma once

#include <inttypes.h>

#include "ir/graph.h"
#include "onnx/model.h"

/* ---- Sets of element types, a bit for each ---- */

typedef uint32_t type_set;
enum {
    BOOLS = 1 << KILN_BOOL,
    INDEX_TYPES = 1 << KILN_INT32 | 1 << KILN_INT64,
    SIGNED = INDEX_TYPES | 1 << KILN_INT8 | 1 << KILN_INT16,
    INTEGERS = SIGNED | 1 << KILN_UINT8 | 1 << KILN_UINT16 | 1 << KILN_UINT32 | 1 << KILN_UINT64,
    FLOATS = 1 << KILN_FLOAT16 | 1 << KILN_BFLOAT16 | 1 << KILN_FLOAT32 | 1 << KILN_FLOAT64,
    NUMBERS = INTEGERS | FLOATS,
    PLAIN_TYPES = NUMBERS | BOOLS,

    /* The small types may be moved about like any other, but arithmetic needs ops/encoding.h. */
    SMALL_INTEGERS = 1 << KILN_INT4 | 1 << KILN_UINT4 | 1 << KILN_INT2 | 1 << KILN_UINT2,
    BYTE_FLOATS = 1 << KILN_FLOAT8_E4M3FN | 1 << KILN_FLOAT8_E4M3FNUZ | 1 << KILN_FLOAT8_E5M2 |
                  1 << KILN_FLOAT8_E5M2FNUZ,
    SMALL_FLOATS = BYTE_FLOATS | 1 << KILN_FLOAT8_E8M0 | 1 << KILN_FLOAT6_E2M3 | 1 << KILN_FLOAT6_E3M2 |
                   1 << KILN_FLOAT4_E2M1,
    ANY_TYPE = PLAIN_TYPES | SMALL_INTEGERS | SMALL_FLOATS,
};

static inline bool type_in(kiln_type type, type_set set) {
    return (unsigned)type < 32 && (set >> type & 1);
}

/* The type of an operator's intermediate nodes: that of its arithmetic. */
static inline kiln_type type_widened(kiln_type type) {
    return arith_storage(arith_of(type));
}

/* ---- The table ---- */

/* One ONNX node being lowered. */
typedef struct call {
    graph *graph;
    const onnx_node *source;
    const struct lowering *lowering;
    const node **inputs, **outputs; /* as many as the source has; null where omitted */
    struct tracing *tracing;        /* the driver's */
} call;

enum { MANY = INT32_MAX };
/* Of the default domain. A later one may change what any operator means. */
enum { NEWEST_OPSET = 29 };

typedef struct lowering {
    const char *name;
    int since;       /* the oldest opset whose meaning of the operator this follows */
    int least, most; /* inputs */
    type_set types;  /* of the first input */
    /* Returns the first output, and gives the others to call_set_output. */
    const node *(*lower)(call *c);
    const char *attributes; /* all that any version has, separated by spaces */
    const char *domain;     /* null for the default one */

    /* What sets apart operators that share `lower`. */
    expr (*formula)(call *c, const expr *x);
    op op;

    bool random; /* it uses call_entropy */
} lowering;

/* Each file of ops/ has a table, ended by an entry with no name, and a line in families.h. */
#define FAMILY(name) extern const lowering name##_lowerings[];
#include "onnx/families.h"
#undef FAMILY

/* Null if Kiln cannot run the node; `lack` then names what it lacks, such as "operator Foo (domain bar)". */
const lowering *lowering_find(arena *a, const onnx_node *source, const char **lack);

/* ---- Failing ---- */

#define call_fail(c, ...) graph_fail((c)->graph, KILN_ERROR_MODEL, __VA_ARGS__)
#define REQUIRE(c, condition, ...) ((condition) ? (void)0 : call_fail(c, __VA_ARGS__))

/* ---- Inputs and outputs ---- */

/* Null if it is omitted. */
const node *call_optional(call *c, int index, type_set types);
const node *call_input(call *c, int index, type_set types);
/* These must have the type of the first input. */
const node *call_optional_alike(call *c, int index);
const node *call_input_alike(call *c, int index);
/* The first input, with at least that many axes. */
const node *call_data(call *c, int least_rank);
/* The one element of `n`, which may depend on data. `what` names it in messages, here and below. */
expr call_scalar(call *c, const node *n, const char *what);
/* The same as a uniform expression, for a value that decides a shape or a branch. */
expr call_known_scalar(call *c, const node *n, const char *what);

/* The same for any element. One that depends on data is read back, which makes the run wait for the device.
 */
expr call_known_element(call *c, const node *n, int64_t position);
/* Says that `n` will still be needed after the next read-back, so that it is not computed twice. */
void call_keep(call *c, const node *n);
/* An input that may also be a sequence or nothing. Null if it is omitted. */
const node *call_value(call *c, int index);
/* A T_U64 that differs from node to node, from run to run and from one turn of a loop to the next; for
 * operators whose entry is marked `random`. A node with a `seed` attribute gets the same series in every
 * process. */
expr call_entropy(call *c);

bool call_wants(call *c, int output);
void call_set_output(call *c, int output, const node *n);

/* ---- Attributes ---- */

/* Null if the node lacks it. */
const onnx_attribute *attribute_find(const onnx_node *source, const char *name);
/* Null if the node lacks it; else it is of that kind. */
const onnx_attribute *call_attribute(call *c, const char *name, unsigned kind);
int64_t call_int(call *c, const char *name, int64_t otherwise);
int64_t call_required_int(call *c, const char *name);
float call_float(call *c, const char *name, float otherwise);
/* The position of a string among `choices`, which are separated by spaces. The first is the default. */
int call_choice(call *c, const char *name, const char *choices);
/* `number` as one of `types`. */
kiln_type call_type_among(call *c, int64_t number, type_set types);
/* The same for PLAIN_TYPES. */
kiln_type call_type(call *c, int64_t number);

/* ---- Lists of integers ---- */

/* Uniform indices of any magnitude: see call_bounded before doing arithmetic on them. */
typedef struct integers {
    bool given;
    int count;
    const expr *at;
} integers;

enum { NO_INPUT = -1 };

/* The attribute `name`, or else that input, which later opsets have in its place. */
integers call_integers(call *c, const char *name, int input);
integers call_required_integers(call *c, const char *name, int input);

/* More than any tensor has elements, yet far from overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 48)
/* `value`, whose magnitude must be at most MAX_ELEMENTS. */
expr call_bounded(call *c, expr value, const char *what);
/* The same for one that must not be negative. */
expr call_size(call *c, expr value, const char *what);
void call_check_count(call *c, const shape *s);
/* The shape that an input lists. */
shape call_shape(call *c, int input);

/* ---- Axes ---- */

typedef uint32_t axis_set;

/* The axes in [first, end). */
static inline axis_set axis_range(int first, int end) {
    return (1U << end) - (1U << first);
}

static inline bool axis_in(int axis, axis_set set) {
    return set >> axis & 1;
}

typedef struct axis_list {
    int count, at[MAX_AXES];
    axis_set set;
} axis_list;

/* In [0, rank). A negative one counts from the end. */
int call_axis(call *c, int64_t axis, int rank);
/* Distinct axes; the first `otherwise` in order if the list is not given. */
axis_list call_axes(call *c, integers list, int rank, int otherwise);

/* ---- Shapes and broadcasting ---- */

/* The entries in [first, end). */
shape shape_part(const shape *s, int first, int end);
shape shape_join(shape a, shape b);
/* Guarded. */
bool size_is(expr size, int64_t value);
bool shape_same(const shape *a, const shape *b);

/* The shape that both stretch to. */
shape call_broadcast(call *c, const shape *a, const shape *b);
/* Where element `i` of the shape `to` lies in the shape `from`, which must stretch to it. */
indices broadcast_indices(call *c, const shape *from, const shape *to, const indices *i);
expr broadcast_at(call *c, const node *n, const shape *to, const indices *i);

/* ---- Nodes that many lowerings build ---- */

const node *node_filled(kiln_type type, shape s, expr value);
const node *node_zeros(graph *g, kiln_type type, shape s);
const node *node_cast(const node *n, kiln_type type);
const node *call_constant(call *c, const onnx_tensor *tensor);
