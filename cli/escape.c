#include "escape.h"

#include "words.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The length of the UTF-8 character at `bytes`, or 0 if there is none. */
static size_t decode(const unsigned char *bytes, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code >= 0xf8)
        return 0;
    size_t length = *code < 0xe0 ? 2 : *code < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t code) {
    bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || reorders_text;
}

static char *escape(const char *string, bool controls) {
    const size_t spelt = strlen("\\xNN");
    char *result = zeroed(strlen(string) + 1, spelt), *end = result;
    for (const unsigned char *at = (const unsigned char *)string; *at;) {
        uint32_t code;
        size_t length = decode(at, &code);
        if (length == 0 || (controls && is_control(code))) {
            end += snprintf(end, spelt + 1, "\\x%02x", *at++);
        } else {
            memcpy(end, at, length);
            end += length;
            at += length;
        }
    }
    return result;
}

char *escape_invalid(const char *string) {
    return escape(string, false);
}

char *escape_controls(const char *string) {
    return escape(string, true);
}
