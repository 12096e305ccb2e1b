/* Filling a table of function pointers from a driver's library. */
#pragma once

#include <string.h>

#include "base/os.h"

/* Sets the function pointer at `slot`, or else names the symbol in `missing`. */
static inline void symbol_bind(void *library, const char *name, void *slot, const char **missing) {
    void *symbol = library_symbol(library, name);
    memcpy(slot, (const void *)&symbol, sizeof symbol);
    if (!symbol)
        *missing = name;
}
