/* Values from their serialised ONNX form. */
#include "onnx/model.h"

kiln_status kiln_tensor_from_onnx(kiln_engine *engine, const void *bytes, size_t size, kiln_tensor **tensor) {
    if (!tensor || (size && !bytes))
        return fail(KILN_ERROR_ARGUMENT, "kiln_tensor_from_onnx needs bytes and a place for the tensor");
    *tensor = NULL;
    arena a = {0};
    onnx_tensor read;
    kiln_status status = onnx_tensor_read(&a, bytes, size, &read);
    if (status == KILN_OK)
        status = kiln_tensor_create(engine, read.type, &read.shape, read.data, tensor);
    arena_free(&a);
    return status;
}
