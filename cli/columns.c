#include "columns.h"

#include "escape.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { GAP = 2, WIDTH_OF_A_PIPE = 160, LEAST_LAST_WIDTH = 24 };

void columns_add(columns *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    FREED char *cell = formatted_list(format, arguments);
    va_end(arguments);
    /* Escaped already here, since that changes its width. */
    words_add(&table->cells, escape_controls(cell));
}

void columns_add_titles(columns *table, const char *titles) {
    while (*titles) {
        size_t length = strcspn(titles, "|");
        columns_add(table, "%.*s", (int)length, titles);
        titles += length + (titles[length] == '|');
    }
}

static bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

static int width_of(const char *cell) {
    int width = 0;
    for (; *cell; cell++)
        width += starts_character(*cell);
    return width;
}

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : WIDTH_OF_A_PIPE;
}

static void shorten(char *cell, int width) {
    if (width < LEAST_LAST_WIDTH)
        width = LEAST_LAST_WIDTH;
    if (width_of(cell) <= width)
        return;
    for (int kept = 0; kept < width - 3 || !starts_character(*cell); cell++)
        kept += starts_character(*cell);
    memcpy(cell, "...", sizeof "...");
}

static void show_row(const columns *table, char **cells, const int *widths) {
    FREED char *line = formatted("%s", table->indent ? table->indent : "");
    for (size_t i = 0; table->alignment[i]; i++) {
        if (table->fit && !table->alignment[i + 1])
            shorten(cells[i], terminal_width() - width_of(line));
        int padding = widths[i] - width_of(cells[i]);
        int before = table->alignment[i] == 'r' ? padding : 0;
        append_to(&line, "%*s%s%*s", before, "", cells[i], padding - before + GAP, "");
    }
    size_t length = strlen(line);
    while (length && line[length - 1] == ' ')
        length--;
    show_line("%.*s", (int)length, line);
}

void columns_show(columns *table) {
    size_t count = strlen(table->alignment);
    FREED int *widths = zeroed(count, sizeof *widths);
    for (size_t i = 0; i < table->cells.count; i++) {
        int width = width_of(table->cells.items[i]);
        if (width > widths[i % count])
            widths[i % count] = width;
    }
    for (size_t i = 0; i + count <= table->cells.count; i += count)
        show_row(table, table->cells.items + i, widths);
    words_free(&table->cells);
}

char *spell_bytes(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < LENGTH(units); unit++)
        bytes /= 1024;
    return formatted("%.*f %s", unit > 0, bytes, units[unit]);
}
