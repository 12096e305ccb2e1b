#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/type.h"
#include "runtime/engine.h"

short_text describe_tensor(kiln_type type, const kiln_shape *shape, const char *const *names) {
    short_text t;
    const char *kind = shape->rank < 0 ? "of any shape" : shape->rank == 0 ? "scalar" : "";
    int used = snprintf(t.chars, sizeof t.chars, "%s %s", kiln_type_name(type), kind);
    for (int d = 0; d < shape->rank && used < (int)sizeof t.chars; d++) {
        char *end = t.chars + used;
        size_t room = sizeof t.chars - (size_t)used;
        if (names && shape->dims[d] < 0)
            used += snprintf(end, room, "%s[%s]", d ? "x" : "", names[d] ? names[d] : "any");
        else
            used += snprintf(end, room, "%s%" PRId64, d ? "x" : "", shape->dims[d]);
    }
    return t;
}

bool shapes_equal(const kiln_shape *a, const kiln_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]);
}

kiln_status shape_bytes(kiln_type type, const kiln_shape *shape, size_t *bytes) {
    if (!kiln_type_bits(type))
        return fail(KILN_ERROR_UNSUPPORTED, "tensors of %s are not supported", kiln_type_name(type));
    if (shape->rank < 0 || shape->rank > KILN_MAX_RANK)
        return fail(KILN_ERROR_ARGUMENT, "a tensor's rank must be 0 to %d, not %d", KILN_MAX_RANK,
                    shape->rank);
    int64_t total = (int64_t)type_bytes(type);
    bool empty = false, overflow = false;
    for (int d = 0; d < shape->rank; d++) {
        if (shape->dims[d] < 0)
            return fail(KILN_ERROR_ARGUMENT, "%s has a negative size",
                        describe_tensor(type, shape, NULL).chars);
        empty = empty || shape->dims[d] == 0;
        overflow = __builtin_mul_overflow(total, shape->dims[d], &total) || overflow;
    }
    if (!empty && (overflow || total > PTRDIFF_MAX / 2))
        return fail(KILN_ERROR_MEMORY, "%s is too large", describe_tensor(type, shape, NULL).chars);
    *bytes = empty ? 0 : (size_t)total;
    return KILN_OK;
}

kiln_status tensor_create(kiln_engine *engine, kiln_type type, const kiln_shape *shape,
                          kiln_tensor **tensor) {
    size_t bytes;
    TRY(shape_bytes(type, shape, &bytes));
    kiln_tensor *t = calloc(1, sizeof *t);
    if (!t)
        return fail_memory();
    kiln_status status = engine_allocate(engine, bytes, &t->view.place.buffer);
    if (status != KILN_OK) {
        free(t);
        return status;
    }
    t->engine = engine_retain(engine);
    t->view.type = type;
    t->view.shape = *shape;
    t->bytes = bytes;
    *tensor = t;
    return KILN_OK;
}

void tensor_destroy(kiln_tensor *tensor) {
    engine_release(tensor->engine, tensor->view.place.buffer);
    tensor->engine->references--;
    free(tensor);
}

kiln_status kiln_tensor_create(kiln_engine *engine, kiln_type type, const kiln_shape *shape, const void *data,
                               kiln_tensor **tensor) {
    if (!engine || !shape || !tensor)
        return fail(KILN_ERROR_ARGUMENT,
                    "kiln_tensor_create needs an engine, a shape and a place for the tensor");
    *tensor = NULL;
    mutex_lock(engine->lock);
    kiln_status status = tensor_create(engine, type, shape, tensor);
    mutex_unlock(engine->lock);
    if (status == KILN_OK && data)
        status = kiln_tensor_write(*tensor, data, (*tensor)->bytes);
    if (status != KILN_OK) {
        kiln_tensor_free(*tensor);
        *tensor = NULL;
    }
    return status;
}

void kiln_tensor_free(kiln_tensor *tensor) {
    if (!tensor)
        return;
    kiln_engine *engine = engine_retain(tensor->engine);
    mutex_lock(engine->lock);
    tensor_destroy(tensor);
    mutex_unlock(engine->lock);
    kiln_engine_free(engine);
}

kiln_type kiln_tensor_type(const kiln_tensor *tensor) {
    return tensor->view.type;
}

const kiln_shape *kiln_tensor_shape(const kiln_tensor *tensor) {
    return &tensor->view.shape;
}

size_t kiln_tensor_bytes(const kiln_tensor *tensor) {
    return tensor->bytes;
}

static kiln_status check_copy(const kiln_tensor *tensor, const void *data, size_t size) {
    if (!tensor || (size && !data))
        return fail(KILN_ERROR_ARGUMENT, "a copy needs a tensor and memory on the host");
    if (size != tensor->bytes)
        return fail(KILN_ERROR_ARGUMENT, "%s has %zu bytes, not %zu",
                    describe_tensor(tensor->view.type, &tensor->view.shape, NULL).chars, tensor->bytes, size);
    return KILN_OK;
}

kiln_status kiln_tensor_write(kiln_tensor *tensor, const void *data, size_t size) {
    TRY(check_copy(tensor, data, size));
    device *d = tensor->engine->device;
    mutex_lock(tensor->engine->lock);
    kiln_status status = size ? d->api->write(d, tensor->view.place, data, size) : KILN_OK;
    mutex_unlock(tensor->engine->lock);
    return status;
}

kiln_status kiln_tensor_read(const kiln_tensor *tensor, void *data, size_t size) {
    TRY(check_copy(tensor, data, size));
    device *d = tensor->engine->device;
    mutex_lock(tensor->engine->lock);
    kiln_status status = engine_wait(tensor->engine);
    if (status == KILN_OK && size)
        status = d->api->read(d, tensor->view.place, data, size);
    mutex_unlock(tensor->engine->lock);
    return status;
}
