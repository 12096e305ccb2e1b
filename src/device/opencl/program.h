/* Building OpenCL kernels. A kernel's handle is its cl_kernel. */
#pragma once

#include "device/opencl/discover.h"

typedef struct opencl_device {
    device base;
    opencl_traits traits;
    cl_context context;
    cl_command_queue queue;
} opencl_device;

static inline opencl_device *opencl_of(device *d) {
    return (opencl_device *)d;
}

/* As in device_api. */
kiln_status opencl_build(device *d, kernel *const *kernels, int count);
kiln_status opencl_compile(device *d, kernel *const *kernels, int count, binary *images);
void opencl_unbuild(device *d, kernel *k);
