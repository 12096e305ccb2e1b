/* Tables for people to read. */
#pragma once

#include "words.h"

typedef struct columns {
    const char *alignment; /* 'l' or 'r' for each column */
    const char *indent;    /* may be null */
    bool fit;              /* shorten the last column to the terminal's width */
    words cells;
} columns;

/* Adds the next cell, row by row. */
FORMAT(2, 3) void columns_add(columns *table, const char *format, ...);
/* Adds a cell for each part of `titles` between bars. */
void columns_add_titles(columns *table, const char *titles);
/* Prints the table on stdout, and frees it. */
void columns_show(columns *table);

/* Such as "1.5 MiB". */
char *spell_bytes(double bytes);
