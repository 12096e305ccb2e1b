/* Elements of less than a byte: packed at the graph's boundary, and one to a byte inside it. */
#include "ir/internal.h"

const node *graph_output(const node *n) {
    return n;
}
