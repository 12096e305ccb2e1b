/* GLSL to SPIR-V, with shaderc. */
#pragma once

#include "device/cache.h"

/* Fails with what to install. */
kiln_status spirv_check_compiler(int index);
/* From any thread. */
kiln_status spirv_compile(const char *name, const char *source, binary *made);
