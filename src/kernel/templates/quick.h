// Follows each dialect's preamble. These are off by at most 1e-6, and meant for results that are rounded to
// 16 bits.
#ifndef KILN_QUICK
#define KILN_QUICK
DEVICE f32 quick_erf(f32 x) {
    f32 t = fabs(x);
    // The logarithm of erfc, fitted for the least greatest error.
    f32 power = t * (-1.62788904f +
                     t * (-0.918509364f + t * (-0.148665622f + t * (0.0295900423f + t * -0.00294415769f))));
    return BITCAST_f32(BITCAST_u32(1.0f - quick_exp2(power)) | (BITCAST_u32(x) & 0x80000000u));
}

DEVICE f32 quick_tanh(f32 x) {
    return 1.0f - quick_div(2.0f, 1.0f + quick_exp2(x * 2.88539008f));
}
#endif
