# Sources that the build writes.

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

# nanopb's tables for the schema in the onnx package: onnx.pb.h and onnx.pb.c.
function(generate_onnx_schema result)
    set(requirements "${PROJECT_SOURCE_DIR}/requirements/build.txt")
    set(script "${PROJECT_SOURCE_DIR}/scripts/generate_schema.py")
    set(options "${PROJECT_SOURCE_DIR}/src/onnx/onnx.options")
    add_custom_command(
        OUTPUT "${generated}/onnx.pb.c" "${generated}/onnx.pb.h"
        COMMAND "${PROJECT_SOURCE_DIR}/scripts/install-python" "${KILN_VENV}" "${requirements}"
        COMMAND "${KILN_VENV}/bin/python" "${script}" "${options}" "${generated}"
        DEPENDS "${requirements}" "${script}" "${options}"
        VERBATIM)
    add_custom_target(onnx_schema DEPENDS "${generated}/onnx.pb.h")
    set(${result} "${generated}/onnx.pb.c" PARENT_SCOPE)
endfunction()

# Each kernel template as a string: gemm.cu becomes `const char template_gemm[]`.
function(embed_templates result)
    set(script "${PROJECT_SOURCE_DIR}/cmake/embed.cmake")
    file(GLOB templates CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/kernel/templates/*")
    foreach(template ${templates})
        cmake_path(GET template STEM stem)
        string(MAKE_C_IDENTIFIER "template_${stem}" name)
        add_custom_command(
            OUTPUT "${generated}/${name}.c"
            COMMAND "${CMAKE_COMMAND}" "-DINPUT=${template}" "-DNAME=${name}" "-DOUTPUT=${generated}/${name}.c"
                    -P "${script}"
            DEPENDS "${template}" "${script}"
            VERBATIM)
        list(APPEND sources "${generated}/${name}.c")
    endforeach()
    set(${result} ${sources} PARENT_SCOPE)
endfunction()
