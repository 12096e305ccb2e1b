// Float64; see shader.h and shader_pairs.h.
bool is_finite(f64 x) {
    return (BITCAST_u64(x).y & 0x7ff00000u) != 0x7ff00000u;
}
bool is_nan(f64 x) {
    return LT_u64(u64(0u, 0x7ff00000u), BITCAST_u64(x) & u64(0xffffffffu, 0x7fffffffu));
}
f64 MIN_f64(f64 a, f64 b) {
    return a < b || is_nan(a) ? a : b;
}
f64 MAX_f64(f64 a, f64 b) {
    return a > b || is_nan(a) ? a : b;
}
f64 DIV_f64(f64 a, f64 b) {
    return a / b;
}
f64 SQRT_f64(f64 a) {
    return a < 0.0 ? BITCAST_f64(u64(0u, 0x7ff80000u)) : sqrt(a);
}
f64 f64_of_u64(u64 a) {
    return f64(a.y) * 4294967296.0 + f64(a.x);
}
f64 f64_of_i64(i64 a) {
    return f64(i32(a.y)) * 4294967296.0 + f64(a.x);
}

// By its bits: NVIDIA's OpenGL converts wrongly what has just been a float16.
f64 f64_of_f32(f32 x) {
    u32 bits = BITCAST_u32(x), size = bits & 0x7fffffffu;
    u32 high = (bits & 0x80000000u) | (size >> 3) + (is_finite(x) ? 0x38000000u : 0x70000000u);
    f64 small = f64(size) * 1.4012984643248171e-45lf;
    return size >= 0x800000u ? BITCAST_f64(u64(bits << 29, high)) : size == bits ? small : -small;
}

u64 u64_of_f64(f64 x) {
    precise f64 high = floor(fabs(x) * (1.0 / 4294967296.0)), low = fabs(x) - high * 4294967296.0;
    return x < 0.0 ? NEG_u64(u64(u32(low), u32(high))) : u64(u32(low), u32(high));
}
