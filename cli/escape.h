/* Names come from model files, which may hold any bytes. These keep them plain text. */
#pragma once

/* Spells each byte that is not part of valid UTF-8 as \xNN. */
char *escape_invalid(const char *string);
/* The same, and also the characters that would steer a terminal. */
char *escape_controls(const char *string);
