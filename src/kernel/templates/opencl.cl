// What the printer's output means in OpenCL C 1.2. Several kernels may share one program.
#ifndef KILN_PREAMBLE
#define KILN_PREAMBLE
typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define KERNEL(threads, blocks) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GROUP_ID get_group_id(0)
#define THREAD_ID get_local_id(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED(type, name, count) __local type name[count] __attribute__((aligned(16)))
#define BITCAST_f32(bits) as_float(bits)
#define BITCAST_u32(x) as_uint(x)
#define BITCAST_f64(bits) as_double(bits)
#define BITCAST_u64(x) as_ulong(x)

#define VECTOR_i8(width) char##width
#define VECTOR_u8(width) uchar##width
#define VECTOR_i16(width) short##width
#define VECTOR_u16(width) ushort##width
#define VECTOR_i32(width) int##width
#define VECTOR_u32(width) uint##width
#define VECTOR_i64(width) long##width
#define VECTOR_u64(width) ulong##width
#define VECTOR_f32(width) float##width
#define VECTOR_f64(width) double##width
#define VECTOR(type, width) VECTOR_##type(width)
// NVIDIA's compiler has no macros with any number of arguments.
#define MAKE(type, width) (VECTOR(type, width))
#define ZEROS(type, width) ((VECTOR(type, width))(0))
#define LANE(v, lane) v.s##lane
#define READ(type, width, slot, index) vload##width(0, slot + index)
#define WRITE(type, width, slot, index, v) vstore##width(v, 0, slot + index)

#define AWAIT_PREVIOUS()
#define DEVICE static
#define quick_exp2 exp2
#define quick_div(a, b) ((a) / (b))

static f32 from_f16(u16 x) {
    return vload_half(0, (const __private half *)&x);
}

static u16 to_f16(f32 x) {
    u16 y;
    vstore_half_rte(x, 0, (__private half *)&y);
    return y;
}

static f32 from_bf16(u16 x) {
    return as_float((u32)x << 16);
}

static u16 to_bf16(f32 x) {
    u32 bits = as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif
