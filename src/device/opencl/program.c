/* A program costs far more than a kernel in it, so all the kernels of one build go into one. */
#include "device/opencl/program.h"

#include <stdlib.h>

#include "base/text.h"

typedef struct build {
    arena arena;
    const opencl_device *device;
    kernel *const *kernels;
    int count;
    const char *title, *source;
    cache_key key;
    cl_program program;
} build;

static void join_sources(build *b) {
    text source = {.arena = &b->arena};
    /* The line markers make the compiler's log name the kernel at fault. */
    for (int i = 0; i < b->count; i++)
        text_add(&source, "#line 1 \"%s\"\n%s\n", b->kernels[i]->name, b->kernels[i]->source);
    b->source = text_string(&source);
    b->key = cache_key_add(b->device->traits.identity, b->source);
    b->title = b->kernels[0]->name;
    if (b->count > 1)
        b->title = arena_format(&b->arena, "%s and %d more", b->title, b->count - 1);
}

static cl_int build_program(const build *b, cl_program program) {
    const opencl_traits *traits = &b->device->traits;
    return opencl_driver.clBuildProgram(program, 1, &traits->id, traits->flags, NULL, NULL);
}

/* Null on a miss, or if the driver refuses what it once made. */
static cl_program load_cached(const build *b, const char *cache) {
    binary cached;
    if (!cache_load(cache, b->key, &cached))
        return NULL;
    const unsigned char *bytes = cached.bytes;
    cl_program program = opencl_driver.clCreateProgramWithBinary(b->device->context, 1, &b->device->traits.id,
                                                                 &cached.size, &bytes, NULL, NULL);
    if (program && build_program(b, program) != CL_SUCCESS) {
        opencl_driver.clReleaseProgram(program);
        program = NULL;
    }
    free(cached.bytes);
    return program;
}

static kiln_status store(build *b, const char *cache) {
    binary made = {0};
    TRY(opencl_check(opencl_driver.clGetProgramInfo(b->program, CL_PROGRAM_BINARY_SIZES, sizeof made.size,
                                                    &made.size, NULL),
                     "measure a binary"));
    if (made.size == 0)
        return fail(KILN_ERROR_DEVICE, "the driver hands out no binaries");
    made.bytes = NEW(&b->arena, char, made.size);
    TRY(opencl_check(opencl_driver.clGetProgramInfo(b->program, CL_PROGRAM_BINARIES, sizeof made.bytes,
                                                    (void *)&made.bytes, NULL),
                     "hand out a binary"));
    return cache_store(cache, b->key, made);
}

static const char *build_log(build *b) {
    cl_device_id id = b->device->traits.id;
    size_t size = 0;
    if (opencl_driver.clGetProgramBuildInfo(b->program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) !=
        CL_SUCCESS)
        return "";
    char *log = NEW(&b->arena, char, size + 1);
    opencl_driver.clGetProgramBuildInfo(b->program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    return log;
}

static void compile(build *b) {
    double start = now_microseconds();
    cl_int result = CL_SUCCESS;
    b->program = opencl_driver.clCreateProgramWithSource(b->device->context, 1, &b->source, NULL, &result);
    arena_check(&b->arena, opencl_check(result, "take the source of %s", b->title));
    kiln_status status = opencl_check(build_program(b, b->program), "compile %s", b->title);
    if (status != KILN_OK)
        arena_fail(&b->arena, status, "%s\n%.3000s", kiln_error_message(), build_log(b));
    device_log(b->device->base.services, KILN_LOG_DETAIL, "compiled %s in %.0f ms", b->title,
               (now_microseconds() - start) / 1000);
}

static void build_kernels(void *data) {
    build *b = data;
    const device_services *services = b->device->base.services;
    const char *cache = b->device->traits.cache_binaries ? services->cache : NULL;
    join_sources(b);
    b->program = load_cached(b, cache);
    if (b->program) {
        device_log(services, KILN_LOG_DETAIL, "found %s in the cache", b->title);
    } else {
        compile(b);
        if (cache && store(b, cache) != KILN_OK)
            device_log(services, KILN_LOG_DETAIL, "cannot cache %s: %s", b->title, kiln_error_message());
    }
    for (int i = 0; i < b->count; i++) {
        kernel *k = b->kernels[i];
        cl_int result = CL_SUCCESS;
        k->handle = opencl_driver.clCreateKernel(b->program, k->name, &result);
        arena_check(&b->arena, opencl_check(result, "find %s", k->name));
    }
}

kiln_status opencl_build(device *d, kernel *const *kernels, int count) {
    if (count <= 0)
        return KILN_OK;
    for (int i = 0; i < count; i++)
        kernels[i]->handle = NULL;
    build b = {.device = opencl_of(d), .kernels = kernels, .count = count};
    kiln_status status = arena_try(&b.arena, build_kernels, &b);
    for (int i = 0; i < count && status != KILN_OK; i++)
        opencl_unbuild(d, kernels[i]);
    if (b.program)
        opencl_driver.clReleaseProgram(b.program); /* its kernels keep it alive */
    arena_free(&b.arena);
    return status;
}

void opencl_unbuild(device *d, kernel *k) {
    (void)d;
    if (k->handle)
        opencl_driver.clReleaseKernel(k->handle);
    k->handle = NULL;
}
