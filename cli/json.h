/* What --json adds to jansson: values that cannot be refused. */
#pragma once

#include <jansson.h>

/* A string from any bytes. */
json_t *json_from_name(const char *name);
/* Null unless it is finite. */
json_t *json_from_number(double number);
/* Prints `value` on stdout, and frees it. */
void json_show(json_t *value);
