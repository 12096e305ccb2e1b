/* All that the command says. Control characters in the arguments are escaped.
 *
 * A function that can fail returns false and leaves the cause here, for whoever knows where to show it. */
#pragma once

#include "words.h"

#include <kiln/kiln.h>

/* A line of results, on stdout. */
FORMAT(1, 2) void show_line(const char *format, ...);
/* A message, on stderr. */
FORMAT(1, 2) void say(const char *format, ...);

FORMAT(1, 2) void cause_set(const char *format, ...);
/* Puts the place where it happened before the present cause. */
FORMAT(1, 2) void cause_locate(const char *format, ...);
/* Macros, so that compilers and analysers see the result. */
#define failure(...) (cause_set(__VA_ARGS__), false)
#define failure_in(...) (cause_locate(__VA_ARGS__), false)

/* On an error, takes the library's message as the cause. */
bool succeeded(kiln_status status);

/* Both forget the cause. `cause_say` is silent if there is none. */
void cause_say(void);
char *cause_take_line(void);
