/* NumPy's .npy format, in memory. */
#pragma once

#include "array.h"

/* Takes versions 1 to 3, in either element order and either byte order. */
bool npy_parse(const unsigned char *bytes, size_t size, array *result);
/* The bytes that go before the elements, for a type that NumPy has. */
void *npy_header(const array *a, size_t *size);
