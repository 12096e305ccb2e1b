/* What nanopb's generated structs hold for a string, a sub-message or a repeated field. */
#pragma once

#include "base/arena.h"

typedef struct span {
    const uint8_t *bytes;
    size_t size;
} span;

/* The encoded bytes of each occurrence of the field. A run of packed numbers is one occurrence. */
typedef LIST(span) proto_field;
