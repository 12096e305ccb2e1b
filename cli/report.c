#include "report.h"

#include "escape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In lines, since the library may list several things. */
static words cause;

FORMAT(3, 0) static void write_line(FILE *stream, const char *prefix, const char *format, va_list arguments) {
    FREED char *line = formatted_list(format, arguments);
    FREED char *plain = escape_controls(line);
    fprintf(stream, "%s%s\n", prefix, plain);
}

void show_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(stdout, "", format, arguments);
    va_end(arguments);
}

void say(const char *format, ...) {
    fflush(stdout); /* keeps the order where both streams go to one place */
    va_list arguments;
    va_start(arguments, format);
    write_line(stderr, "kiln: ", format, arguments);
    va_end(arguments);
}

void cause_set(const char *format, ...) {
    words_free(&cause);
    va_list arguments;
    va_start(arguments, format);
    words_add(&cause, formatted_list(format, arguments));
    va_end(arguments);
}

void cause_locate(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *line = formatted_list(format, arguments);
    va_end(arguments);
    append_to(&line, ": %s", cause.items[0]);
    free(cause.items[0]);
    cause.items[0] = line;
}

bool succeeded(kiln_status status) {
    if (status == KILN_OK)
        return true;
    words_free(&cause);
    const char *at = kiln_error_message();
    do {
        size_t length = strcspn(at, "\n");
        words_add(&cause, formatted("%.*s", (int)length, at));
        at += length + strspn(at + length, "\n");
    } while (*at);
    return false;
}

void cause_say(void) {
    for (size_t i = 0; i < cause.count; i++)
        say("%s", cause.items[i]);
    words_free(&cause);
}

char *cause_take_line(void) {
    char *line = formatted("%s", "");
    for (size_t i = 0; i < cause.count; i++) {
        const char *separator = i == 0 ? "" : has_suffix(line, ":") ? " " : "; ";
        append_to(&line, "%s%s", separator, cause.items[i] + strspn(cause.items[i], " "));
    }
    words_free(&cause);
    return line;
}
