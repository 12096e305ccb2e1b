/* Chooses a schedule for a group, and writes its kernel. */
#pragma once

#include "device/device.h"
#include "ir/group.h"

typedef struct generated {
    kernel kernel; /* equal work gives equal source, and a name that follows from the source */
    expr groups;   /* work groups to launch */
    expr step;     /* if not null, it is launched once for each value of this variable */
    exprs sizes;   /* the values of its size parameters, which may use `step` */
    bool faults;   /* after the group's slots it takes the device's fault word */
    const char *schedule;
} generated;

/* Called inside arena_try. May add guards to the graph. */
generated generate_kernel(const group *gr, const target *t);
