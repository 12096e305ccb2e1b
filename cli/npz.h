/* NumPy's .npz format: a zip archive of .npy files. Members go by NumPy's names, without the ".npy". */
#pragma once

#include "array.h"
#include "words.h"

bool npz_list(const char *path, words *names);
/* `index` counts the members as npz_list does. */
bool npz_read(const char *path, size_t index, array *result);
/* Takes a name for each array from `values`. An old file is replaced only once the new one is whole. */
bool npz_write(const char *path, const kiln_value_info *values, const array_list *arrays);
