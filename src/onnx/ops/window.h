/* The geometry of a kernel that slides over the spatial axes, for convolutions and pools. */
#pragma once

#include "onnx/operator.h"

/* The batch and channel axes come before the spatial ones. */
enum { FIRST_SPATIAL = 2 };

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides"

typedef struct window {
    int rank;
    shape input, kernel, output; /* spatial axes only */
    int64_t stride[MAX_AXES], dilation[MAX_AXES];
    expr before[MAX_AXES], after[MAX_AXES]; /* padding */
    bool rounds_up;                         /* the last window may reach past the padding */
    bool transposed;                        /* it slides over the output, and the padding is cut from that */
} window;

/* These read the node's attributes. The kernel's shape is that of `weights`, which may be null. */
window window_over(call *c, const node *x, const node *weights);
window window_transposed(call *c, const node *x, const node *weights);
/* The transposed window that adds blocks into an image. Its input is the blocks' positions. */
window window_folded(call *c, shape image, shape block);

/* One element of the kernel, as it meets the input. */
typedef struct tap {
    indices kernel, input; /* spatial axes only */
    expr inside;           /* whether the input has an element there */
} tap;

/* Adds the kernel's axes to `inner`. The spatial indices of the output are the last of `output`. */
tap window_tap(const window *w, const indices *output, axes *inner);
/* Where the first tap meets the input along spatial axis `d`. Not for a transposed window. */
expr window_start(const window *w, const indices *output, int d);
/* How many of the taps at `output` meet the input, or the padded input. Not for a transposed window. */
expr window_count(const window *w, const indices *output, bool with_padding);
