/* Finding OpenCL's devices, and what each has. They are numbered across all platforms. */
#pragma once

#include "device/cache.h"
#include "device/device.h"
#include "device/opencl/driver.h"

typedef struct opencl_traits {
    cl_platform_id platform;
    cl_device_id id;
    char name[256]; /* all that OpenCL tells of an architecture */
    target target;
    const char *flags;   /* for its compiler */
    cache_key identity;  /* of the device, its driver and the flags */
    bool cache_binaries; /* false where the driver's own cache serves better */
} opencl_traits;

/* As device_api.list. */
kiln_status opencl_list(arena *a, device_infos *infos);
/* Fails if the device cannot compile Kiln's kernels. */
kiln_status opencl_traits_query(int index, opencl_traits *traits);
