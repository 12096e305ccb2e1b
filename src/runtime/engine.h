/* An engine, and the tensors on its device. */
#pragma once

#include <stdatomic.h>

#include "device/device.h"

struct kiln_engine {
    atomic_int references; /* the caller's, and one for each model and tensor */
    mutex *lock;           /* held for every call on the device, the pool or a model */
    device *device;
    device_services services;
    const char *dump_folder;
    arena arena;
};

/* Dense elements on the device. An empty one has no buffer. */
typedef struct view {
    kiln_type type;
    kiln_shape shape;
    binding place;
} view;

struct kiln_tensor {
    kiln_engine *engine;
    view view;
    size_t bytes;
};

kiln_engine *engine_retain(kiln_engine *engine);
/* These expect the lock to be held. */
kiln_status engine_wait(kiln_engine *engine);
kiln_status engine_allocate(kiln_engine *engine, size_t bytes, void **buffer);
void engine_release(kiln_engine *engine, void *buffer);
kiln_status tensor_create(kiln_engine *engine, kiln_type type, const kiln_shape *shape, kiln_tensor **tensor);
/* The engine must have another reference. */
void tensor_destroy(kiln_tensor *tensor);

/* Fails on a type that no tensor can have, a negative size, or more bytes than can be addressed. */
kiln_status shape_bytes(kiln_type type, const kiln_shape *shape, size_t *bytes);
bool shapes_equal(const kiln_shape *a, const kiln_shape *b);

typedef struct short_text {
    char chars[512];
} short_text;

/* Such as "float32 1x3x224x224", with `names` (which may be null) for the free dimensions. */
short_text describe_tensor(kiln_type type, const kiln_shape *shape, const char *const *names);
