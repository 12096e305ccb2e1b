/* Whether two arrays agree. Types, shapes and integers must be equal. A difference is a failure, whose cause
 * says where and by how much. */
#pragma once

#include "array.h"
#include "options.h"

/* Each float within atol + rtol * |want|. */
bool compare_elements(const array *got, const array *want, const options *o);
/* Floats by their relative L2 error, which is also handed back: for a sequence, its items' largest. */
bool compare_l2(const array *got, const array *want, const options *o, double *error);

/* The tolerances that these options give each type, as a line. */
void show_element_tolerances(const options *o);
void show_l2_tolerances(const options *o);
