/* The part of EGL and OpenGL that Kiln uses, declared here so that building needs no headers of theirs.
 * tests/test_opengl_abi.c checks the numbers. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* clang-format off */
#define OPENGL_NUMBERS(X) \
    X(EGL_NONE, 0x3038) X(EGL_EXTENSIONS, 0x3055) X(EGL_DRAW, 0x3059) X(EGL_READ, 0x305A) X(EGL_OPENGL_API, 0x30A2) \
    X(EGL_PLATFORM_DEVICE_EXT, 0x313F) X(EGL_CONTEXT_MAJOR_VERSION, 0x3098) X(EGL_CONTEXT_MINOR_VERSION, 0x30FB) \
    X(EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY, 0x31BD) X(EGL_LOSE_CONTEXT_ON_RESET, 0x31BF) \
    X(GL_OUT_OF_MEMORY, 0x0505) X(GL_CONTEXT_LOST, 0x0507) X(GL_MAX_TEXTURE_SIZE, 0x0D33) X(GL_RENDERER, 0x1F01) \
    X(GL_VERSION, 0x1F02) X(GL_EXTENSIONS, 0x1F03) X(GL_NUM_EXTENSIONS, 0x821D) X(GL_DYNAMIC_COPY, 0x88EA) \
    X(GL_COPY_READ_BUFFER, 0x8F36) X(GL_COPY_WRITE_BUFFER, 0x8F37) X(GL_SHADER_STORAGE_BUFFER, 0x90D2) \
    X(GL_COMPUTE_SHADER, 0x91B9) X(GL_LINK_STATUS, 0x8B82) X(GL_PROGRAM_BINARY_LENGTH, 0x8741) \
    X(GL_PROGRAM_BINARY_RETRIEVABLE_HINT, 0x8257) X(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE, 0x8262) \
    X(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS, 0x90DB) X(GL_MAX_SHADER_STORAGE_BLOCK_SIZE, 0x90DE) \
    X(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS, 0x90EB) X(GL_BUFFER_UPDATE_BARRIER_BIT, 0x0200) \
    X(GL_SHADER_STORAGE_BARRIER_BIT, 0x2000) X(GL_SM_COUNT_NV, 0x933B) \
    X(GL_GPU_MEMORY_INFO_DEDICATED_VIDMEM_NVX, 0x9047)

#define EGL_FUNCTIONS(X) \
    X(unsigned, eglBindAPI, unsigned) \
    X(void *, eglCreateContext, void *, void *, void *, const int *) \
    X(unsigned, eglDestroyContext, void *, void *) \
    X(void *, eglGetCurrentContext, void) \
    X(void *, eglGetCurrentDisplay, void) \
    X(void *, eglGetCurrentSurface, int) \
    X(int, eglGetError, void) \
    X(void *, eglGetProcAddress, const char *) \
    X(unsigned, eglInitialize, void *, int *, int *) \
    X(unsigned, eglMakeCurrent, void *, void *, void *, void *) \
    X(unsigned, eglQueryAPI, void)

/* These come from eglGetProcAddress. */
#define OPENGL_FUNCTIONS(X) \
    X(unsigned, eglQueryDevicesEXT, int, void **, int *) \
    X(const char *, eglQueryDeviceStringEXT, void *, int) \
    X(void *, eglGetPlatformDisplayEXT, unsigned, void *, const int *) \
    X(void, glAttachShader, unsigned, unsigned) \
    X(void, glBindBuffer, unsigned, unsigned) \
    X(void, glBindBufferRange, unsigned, unsigned, unsigned, ptrdiff_t, ptrdiff_t) \
    X(void, glBufferData, unsigned, ptrdiff_t, const void *, unsigned) \
    X(void, glBufferSubData, unsigned, ptrdiff_t, ptrdiff_t, const void *) \
    X(void, glCompileShader, unsigned) \
    X(void, glCopyBufferSubData, unsigned, unsigned, ptrdiff_t, ptrdiff_t, ptrdiff_t) \
    X(unsigned, glCreateProgram, void) \
    X(unsigned, glCreateShader, unsigned) \
    X(void, glDeleteBuffers, int, const unsigned *) \
    X(void, glDeleteProgram, unsigned) \
    X(void, glDeleteShader, unsigned) \
    X(void, glDispatchCompute, unsigned, unsigned, unsigned) \
    X(void, glFinish, void) \
    X(void, glFlush, void) \
    X(void, glGenBuffers, int, unsigned *) \
    X(void, glGetBufferSubData, unsigned, ptrdiff_t, ptrdiff_t, void *) \
    X(unsigned, glGetError, void) \
    X(void, glGetInteger64v, unsigned, int64_t *) \
    X(void, glGetProgramBinary, unsigned, int, int *, unsigned *, void *) \
    X(void, glGetProgramInfoLog, unsigned, int, int *, char *) \
    X(void, glGetProgramiv, unsigned, unsigned, int *) \
    X(void, glGetShaderInfoLog, unsigned, int, int *, char *) \
    X(const char *, glGetString, unsigned) \
    X(const char *, glGetStringi, unsigned, unsigned) \
    X(int, glGetUniformLocation, unsigned, const char *) \
    X(void, glLinkProgram, unsigned) \
    X(void, glMemoryBarrier, unsigned) \
    X(void, glProgramBinary, unsigned, unsigned, const void *, int) \
    X(void, glProgramParameteri, unsigned, unsigned, int) \
    X(void, glShaderSource, unsigned, int, const char *const *, const int *) \
    X(void, glUniform1iv, int, int, const int *) \
    X(void, glUseProgram, unsigned)
/* clang-format on */

#ifndef GL_VERSION /* the test has the real ones */
enum {
#define X(name, value) name = (value),
    OPENGL_NUMBERS(X)
#undef X
};
#endif

typedef struct opengl_functions {
#define X(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    EGL_FUNCTIONS(X)
    OPENGL_FUNCTIONS(X)
#undef X
} opengl_functions;

extern opengl_functions opengl;

/* Fails with what to install. */
kiln_status opengl_load(void);
/* Takes the current context's errors, and says "OpenGL cannot `action`" if there are any. */
PRINTF(1, 2) kiln_status opengl_check(const char *action, ...);

/* ---- Contexts ---- */

typedef struct opengl_context {
    void *display, *handle;
} opengl_context;

/* What a thread had before. */
typedef struct opengl_visit {
    opengl_context own, earlier;
    void *drawn, *read;
    unsigned api;
} opengl_visit;

/* One for OpenGL 4.3 with no surface, on one of EGL's devices. */
kiln_status opengl_context_create(void *egl_device, opengl_context *made);
void opengl_context_free(opengl_context *c);
/* A context is current only during a call, since the next may come from another thread. */
kiln_status opengl_enter(const opengl_context *c, opengl_visit *visit);
void opengl_leave(const opengl_visit *visit);
