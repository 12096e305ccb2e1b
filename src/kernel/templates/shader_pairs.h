// 64-bit integers as pairs of words, the low one first; see shader.h.
u64 ADD_u64(u64 a, u64 b) {
    return u64(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}
u64 SUB_u64(u64 a, u64 b) {
    return u64(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}
u64 MUL_u64(u64 a, u64 b) {
    return u64(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x);
}
u64 NEG_u64(u64 a) {
    return SUB_u64(u64(0u, 0u), a);
}
bool EQ_u64(u64 a, u64 b) {
    return a.x == b.x && a.y == b.y;
}
bool LT_u64(u64 a, u64 b) {
    return a.y == b.y ? a.x < b.x : a.y < b.y;
}
bool LT_i64(i64 a, i64 b) {
    return a.y == b.y ? a.x < b.x : i32(a.y) < i32(b.y);
}
bool LE_u64(u64 a, u64 b) {
    return !LT_u64(b, a);
}
bool LE_i64(i64 a, i64 b) {
    return !LT_i64(b, a);
}
u64 MIN_u64(u64 a, u64 b) {
    return LT_u64(a, b) ? a : b;
}
i64 MIN_i64(i64 a, i64 b) {
    return LT_i64(a, b) ? a : b;
}
u64 MAX_u64(u64 a, u64 b) {
    return LT_u64(b, a) ? a : b;
}
i64 MAX_i64(i64 a, i64 b) {
    return LT_i64(b, a) ? a : b;
}
bool is_negative(i64 a) {
    return i32(a.y) < 0;
}
u64 magnitude(i64 a) {
    return is_negative(a) ? NEG_u64(a) : a;
}

u64 shifted_up(u64 a, u32 n) {
    return n >= 32u ? u64(0u, a.x << (n & 31u)) : u64(a.x << n, a.y << n | a.x >> 1 >> (31u - n));
}

u64 shifted_down(u64 a, u32 n) {
    return n >= 32u ? u64(a.y >> (n & 31u), 0u) : u64(a.x >> n | a.y << 1 << (31u - n), a.y >> n);
}

u64 SHL_u64(u64 a, u64 b) {
    return shifted_up(a, b.x);
}
u64 SHR_u64(u64 a, u64 b) {
    return shifted_down(a, b.x);
}
i64 SHR_i64(i64 a, i64 b) {
    return is_negative(a) ? ~shifted_down(~a, b.x) : shifted_down(a, b.x);
}

// The quotient, and then the remainder.
u32x4 divided(u64 a, u64 b) {
    if (b.y == 0u && (a.y == 0u || b.x == 0u))
        return u32x4(QUOT_u32(a.x, b.x), 0u, REM_u32(a.x, b.x), 0u);
    u64 rest = u64(0u, 0u);
    for (int i = 0; i < 64; i++) {
        bool overflows = is_negative(rest);
        rest = shifted_up(rest, 1u) | u64(a.y >> 31, 0u);
        a = shifted_up(a, 1u);
        if (overflows || LE_u64(b, rest)) {
            rest = SUB_u64(rest, b);
            a.x |= 1u;
        }
    }
    return u32x4(a, rest);
}

u64 QUOT_u64(u64 a, u64 b) {
    return divided(a, b).xy;
}
u64 REM_u64(u64 a, u64 b) {
    return divided(a, b).zw;
}

i64 QUOT_i64(i64 a, i64 b) {
    u64 size = QUOT_u64(magnitude(a), magnitude(b));
    return is_negative(a ^ b) ? NEG_u64(size) : size;
}

i64 REM_i64(i64 a, i64 b) {
    u64 size = REM_u64(magnitude(a), magnitude(b));
    return is_negative(a) ? NEG_u64(size) : size;
}

// The bits that do not fit a word leave a mark in its last, so that it is rounded once.
f32 f32_of_u64(u64 a) {
    u32 spare = u32(findMSB(a.y) + 1);
    u64 top = shifted_down(a, spare);
    return f32(top.x | u32(!EQ_u64(shifted_up(top, spare), a))) * BITCAST_f32((127u + spare) << 23);
}

f32 f32_of_i64(i64 a) {
    return is_negative(a) ? -f32_of_u64(NEG_u64(a)) : f32_of_u64(a);
}

u64 u64_of_f32(f32 x) {
    precise f32 high = floor(fabs(x) * (1.0f / 4294967296.0f)), low = fabs(x) - high * 4294967296.0f;
    return x < 0.0f ? NEG_u64(u64(u32(low), u32(high))) : u64(u32(low), u32(high));
}

// Of indices, with b > 0.
i64 floor_div_i64(i64 a, i64 b) {
    return is_negative(a) ? ~QUOT_u64(~a, b) : QUOT_u64(a, b);
}
i64 floor_mod_i64(i64 a, i64 b) {
    return is_negative(a) ? ADD_u64(b, ~REM_u64(~a, b)) : REM_u64(a, b);
}
