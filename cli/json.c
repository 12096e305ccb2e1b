#include "json.h"

#include "escape.h"
#include "words.h"

#include <math.h>

json_t *json_from_name(const char *name) {
    FREED char *valid = escape_invalid(name);
    return must_exist(json_string(valid));
}

json_t *json_from_number(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

void json_show(json_t *value) {
    json_dumpf(must_exist(value), stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(value);
}
