# Included after the dependencies, so that these apply to Kiln's own sources alone.

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef -Wvla
                    -Wpointer-arith -Wno-missing-field-initializers)

# Results must not depend on the compiler: no fused or reordered arithmetic, and integers wrap as on the devices.
# The first two only drop side effects that nothing reads, so that loops vectorise.
add_compile_options(-fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv)

if(KILN_WERROR)
    add_compile_options(-Werror)
endif()

if(KILN_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    add_compile_options(${sanitizers} -O1 -g -fno-omit-frame-pointer)
    add_link_options(${sanitizers})
endif()
