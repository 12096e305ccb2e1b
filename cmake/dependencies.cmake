# Each dependency comes from the system or a conda prefix, or else from its makers' pinned release. All are linked
# statically. To build offline, put the releases in KILN_DOWNLOADS, each named as the configure step prints.

set(KILN_DOWNLOADS "${PROJECT_SOURCE_DIR}/build/downloads" CACHE PATH "Where fetched releases are kept")
if(DEFINED ENV{CONDA_PREFIX})
    list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()

function(note_dependency state name detail)
    set_property(GLOBAL APPEND PROPERTY dependency_notes "  ${state} ${name}: ${detail}")
endfunction()

# Makes the target `name` from an installed header and static libraries, if all are there.
function(use_installed name header)
    if(KILN_FETCH)
        return()
    endif()
    find_path(${name}_INCLUDE "${header}")
    if(NOT ${name}_INCLUDE)
        return()
    endif()
    foreach(library ${ARGN})
        find_library(${library}_ARCHIVE "lib${library}.a")
        if(NOT ${library}_ARCHIVE)
            return()
        endif()
        list(APPEND archives "${${library}_ARCHIVE}")
    endforeach()
    add_library(${name} INTERFACE)
    target_include_directories(${name} SYSTEM INTERFACE "${${name}_INCLUDE}")
    target_link_libraries(${name} INTERFACE ${archives})
    note_dependency("in " ${name} "${${name}_INCLUDE}/${header}")
endfunction()

# Unpacks a release and sets `release` to its folder.
function(fetch name url sha256)
    set(archive "${KILN_DOWNLOADS}/${name}.archive")
    if(EXISTS "${archive}")
        file(SHA256 "${archive}" found)
    endif()
    if(NOT found STREQUAL sha256)
        message(STATUS "Fetching ${url}")
        file(DOWNLOAD "${url}" "${archive}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
        file(SHA256 "${archive}" found)
    endif()
    if(NOT found STREQUAL sha256)
        message(FATAL_ERROR "${name} is not installed, and ${url} did not give the file with SHA-256 ${sha256} "
                            "(${status}). Install its development package, or save that file as ${archive}.")
    endif()
    set(folder "${PROJECT_BINARY_DIR}/dependencies/${sha256}")
    if(NOT EXISTS "${folder}")
        file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${folder}")
    endif()
    file(GLOB top "${folder}/*")
    set(release "${top}" PARENT_SCOPE)
    note_dependency("in " ${name} "${url}")
endfunction()

# Makes the target `name` from the fetched release: its headers, and the sources that match the patterns.
function(use_fetched name include)
    list(TRANSFORM ARGN PREPEND "${release}/" OUTPUT_VARIABLE patterns)
    if(patterns)
        file(GLOB sources ${patterns})
        add_library(${name} STATIC ${sources})
        target_include_directories(${name} SYSTEM PUBLIC "${release}/${include}")
        target_compile_options(${name} PRIVATE -w)
    else()
        add_library(${name} INTERFACE)
        target_include_directories(${name} SYSTEM INTERFACE "${release}/${include}")
    endif()
endfunction()

use_installed(xxhash xxhash.h)
if(NOT TARGET xxhash)
    fetch(xxhash https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
          aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
    use_fetched(xxhash .)
endif()

use_installed(nanopb pb_decode.h protobuf-nanopb)
if(NOT TARGET nanopb)
    fetch(nanopb https://github.com/nanopb/nanopb/archive/refs/tags/0.4.9.1.tar.gz
          4575944a468718ef25f05eb01d994364650b581563089a9841986bb1e460eac3)
    use_fetched(nanopb . pb_common.c pb_decode.c)
endif()

use_installed(opencl_headers CL/cl.h)
if(NOT TARGET opencl_headers)
    fetch(opencl_headers https://github.com/KhronosGroup/OpenCL-Headers/archive/refs/tags/v2024.10.24.tar.gz
          159f2a550592bae49859fee83d372acd152328fdf95c0dcd8b9409f8fad5db93)
    use_fetched(opencl_headers .)
endif()

use_installed(vulkan_headers vulkan/vulkan_core.h)
if(NOT TARGET vulkan_headers)
    fetch(vulkan_headers https://github.com/KhronosGroup/Vulkan-Headers/archive/refs/tags/v1.3.275.tar.gz
          7161da645dbd33fd4ea61eec08e0d77389a640010acbf4afc00234f84df9b314)
    use_fetched(vulkan_headers include)
endif()

use_installed(jansson jansson.h jansson)
if(NOT TARGET jansson)
    fetch(jansson https://github.com/akheron/jansson/archive/refs/tags/v2.14.tar.gz
          c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b)
    # Its own build writes its configuration headers.
    set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
    foreach(part BUILD_DOCS EXAMPLES INSTALL)
        set(JANSSON_${part} OFF CACHE INTERNAL "")
    endforeach()
    set(JANSSON_WITHOUT_TESTS ON CACHE INTERNAL "")
    add_subdirectory("${release}" dependencies/jansson EXCLUDE_FROM_ALL)
    target_include_directories(jansson SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/dependencies/jansson/include")
endif()

use_installed(minizip minizip/unzip.h minizip z)
if(NOT TARGET minizip)
    fetch(minizip https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
          9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
    use_fetched(minizip contrib *.c contrib/minizip/ioapi.c contrib/minizip/zip.c contrib/minizip/unzip.c)
    target_include_directories(minizip SYSTEM PUBLIC "${release}")
    target_compile_definitions(minizip PRIVATE HAVE_UNISTD_H)
endif()

if(KILN_TESTS)
    # Distributions ship cmocka as a shared library only, which is fine for tests.
    find_library(cmocka_ARCHIVE cmocka)
    use_installed(cmocka cmocka.h cmocka)
    if(NOT TARGET cmocka)
        fetch(cmocka https://cmocka.org/files/1.1/cmocka-1.1.7.tar.xz
              810570eb0b8d64804331f82b29ff47c790ce9cd6b163e98d47a4807047ecad82)
        use_fetched(cmocka include src/cmocka.c)
        target_compile_definitions(cmocka PRIVATE HAVE_SIGNAL_H HAVE_STRINGS_H HAVE_INTTYPES_H HAVE_STRSIGNAL)
    endif()
else()
    note_dependency(out cmocka "the tests are off (KILN_TESTS)")
endif()

function(report_dependencies)
    note_dependency("in " "ONNX's schema" "the onnx package, in ${KILN_VENV}")
    note_dependency(out "CUDA, NVRTC, Vulkan, shaderc, OpenCL, EGL, OpenBLAS" "not linked, but looked for at run time")
    get_property(notes GLOBAL PROPERTY dependency_notes)
    list(JOIN notes "\n" lines)
    message(STATUS "Dependencies:\n${lines}")
endfunction()
