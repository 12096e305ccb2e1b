#include "runtime/coverage.h"

#include "ir/graph.h"

int64_t coverage_points(const coverage *c) {
    int64_t points = 1;
    EACH (r, c->ranges)
        points = saturating_mul(points, r->count);
    return points;
}

bool coverage_is_sound(const coverage *c) {
    EACH (r, c->ranges)
        if (r->least < 0 || r->step < 1 || r->count < 1 ||
            saturating_add(r->least, saturating_mul(r->step, r->count - 1)) > MAX_SYMBOL_VALUE)
            return false;
    EACH (s, c->symbols)
        if (s->range < FIXED || s->range >= c->ranges.count)
            return false;
    int64_t points = coverage_points(c);
    EACH (s, c->spans)
        if (s->traced < REFUSED || s->traced >= points)
            return false;
    return points < INT64_MAX;
}

void coverage_symbols(const coverage *c, int64_t point, int64_t *symbols) {
    for (int i = 0; i < c->symbols.count; i++)
        symbols[i] = c->symbols.items[i].value;
    for (int k = c->ranges.count - 1; k >= 0; k--) {
        const size_range *r = &c->ranges.items[k];
        for (int i = 0; i < c->symbols.count; i++)
            if (c->symbols.items[i].range == k)
                symbols[i] = r->least + point % r->count * r->step;
        point /= r->count;
    }
}

/* The call's place along one range, or -1. */
static int64_t place_along(const coverage *c, int range, const int64_t *symbols) {
    const size_range *r = &c->ranges.items[range];
    int64_t place = -1;
    for (int i = 0; i < c->symbols.count; i++) {
        if (c->symbols.items[i].range != range)
            continue;
        int64_t past = symbols[i] - r->least;
        if (past < 0 || past % r->step || past / r->step >= r->count ||
            (place >= 0 && place != past / r->step))
            return -1;
        place = past / r->step;
    }
    return place;
}

int64_t coverage_point(const coverage *c, const int64_t *symbols, int count) {
    if (count != c->symbols.count)
        return REFUSED;
    for (int i = 0; i < count; i++)
        if (c->symbols.items[i].range == FIXED && c->symbols.items[i].value != symbols[i])
            return REFUSED;
    int64_t point = 0;
    for (int k = 0; k < c->ranges.count; k++) {
        int64_t place = place_along(c, k, symbols);
        if (place < 0)
            return REFUSED;
        point = point * c->ranges.items[k].count + place;
    }
    return point;
}

int64_t coverage_find(const coverage *c, const int64_t *symbols, int count) {
    int64_t point = coverage_point(c, symbols, count);
    EACH (s, c->spans)
        if (point != REFUSED && point < s->end)
            return s->traced;
    return REFUSED;
}
