/* A growing string in an arena. */
#pragma once

#include "base/arena.h"

typedef struct text {
    arena *arena;
    char *chars; /* null until something is added */
    size_t length, capacity;
} text;

PRINTF(2, 3) void text_add(text *t, const char *format, ...);
PRINTF(2, 0) void text_add_list(text *t, const char *format, va_list arguments);
/* Adds `item`, after ", " unless it is the first. */
void text_add_item(text *t, const char *item);

static inline const char *text_string(const text *t) {
    return t->chars ? t->chars : "";
}
