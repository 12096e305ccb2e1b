/* Keeps one model loaded, and runs it on what arrives on stdin: how Python tests reach the C API.
 *
 *     serve MODEL DEVICE PRECISION CACHE TIER FIXED_SHAPES
 *
 * Everything is int64 words. A request is a count and that many tensors; a reply is a status, then either a
 * message, or the programs and kernels so far, the device's bytes, the run's nanoseconds, a count and the
 * outputs. A tensor is its name, type, rank, sizes and bytes; text and bytes follow their length. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"

enum { MOST = 256 };

static int64_t read_word(void) {
    int64_t word;
    return fread(&word, sizeof word, 1, stdin) == 1 ? word : -1;
}

static char *read_bytes(void) {
    size_t size = (size_t)read_word();
    char *bytes = calloc(size + 1, 1);
    if (!bytes || fread(bytes, 1, size, stdin) != size)
        abort();
    return bytes;
}

static void write_word(int64_t word) {
    fwrite(&word, sizeof word, 1, stdout);
}

static void write_bytes(const void *bytes, size_t size) {
    write_word((int64_t)size);
    fwrite(bytes, 1, size, stdout);
}

static bool report(kiln_status status) {
    write_word(status);
    if (status != KILN_OK)
        write_bytes(kiln_error_message(), strlen(kiln_error_message()));
    fflush(stdout);
    return status == KILN_OK;
}

static kiln_binding read_tensor(kiln_engine *engine) {
    kiln_binding b = {.name = read_bytes()};
    kiln_type type = (kiln_type)read_word();
    kiln_shape shape = {.rank = (int)read_word()};
    for (int d = 0; d < shape.rank; d++)
        shape.dims[d] = read_word();
    char *data = read_bytes();
    if (kiln_tensor_create(engine, type, &shape, data, &b.tensor) != KILN_OK)
        abort();
    free(data);
    return b;
}

static void write_tensor(kiln_binding b) {
    const kiln_shape *shape = kiln_tensor_shape(b.tensor);
    size_t size = kiln_tensor_bytes(b.tensor);
    char *data = malloc(size + 1);
    if (kiln_tensor_read(b.tensor, data, size) != KILN_OK)
        abort();
    write_bytes(b.name, strlen(b.name));
    write_word(kiln_tensor_type(b.tensor));
    write_word(shape->rank);
    for (int d = 0; d < shape->rank; d++)
        write_word(shape->dims[d]);
    write_bytes(data, size);
    free(data);
}

static void serve(kiln_engine *engine, kiln_model *model, size_t count) {
    const kiln_description *d = kiln_model_description(model);
    kiln_binding inputs[MOST], outputs[MOST];
    for (size_t i = 0; i < count; i++)
        inputs[i] = read_tensor(engine);
    for (size_t i = 0; i < d->output_count; i++)
        outputs[i] = (kiln_binding){.name = d->outputs[i].name};
    double start = now_microseconds();
    kiln_status status = kiln_model_run(model, inputs, count, outputs, d->output_count);
    status = status == KILN_OK ? kiln_engine_wait(engine) : status;
    double took = now_microseconds() - start;
    if (report(status)) {
        kiln_model_stats stats = kiln_model_get_stats(model);
        write_word((int64_t)stats.programs);
        write_word((int64_t)stats.kernels);
        write_word((int64_t)stats.device_bytes);
        write_word((int64_t)(took * 1000));
        write_word((int64_t)d->output_count);
        for (size_t i = 0; i < d->output_count; i++)
            write_tensor(outputs[i]);
        fflush(stdout);
    }
    for (size_t i = 0; i < count; i++) {
        free((char *)inputs[i].name);
        kiln_tensor_free(inputs[i].tensor);
    }
    for (size_t i = 0; i < d->output_count; i++)
        kiln_tensor_free(outputs[i].tensor);
}

int main(int argc, char **argv) {
    if (argc != 7)
        return 2;
    kiln_engine_options engine_options = {
        .device = argv[2], .cache = argv[4], .tier = (kiln_tier)(argv[5][0] - '0')};
    kiln_model_options options = {.precision = (kiln_precision)(argv[3][0] - '0'),
                                  .fixed_shapes = argv[6][0] == '1'};
    kiln_engine *engine = NULL;
    kiln_model *model = NULL;
    kiln_status status = kiln_engine_create(&engine_options, &engine);
    if (report(status == KILN_OK ? kiln_model_load(engine, argv[1], &options, &model) : status))
        for (int64_t count; (count = read_word()) >= 0 && count <= MOST;)
            serve(engine, model, (size_t)count);
    kiln_model_free(model);
    kiln_engine_free(engine);
    return 0;
}
