// Products of planes on wgmma. This follows the holes, since `start_product` is one.

// Describes swizzled rows of 128 bytes. `columns_apart` is for a b whose columns span several such blocks.
DEVICE u64 matrix_at(u32 address, u32 columns_apart = 16) {
    return (u64)((address & 0x3ffff) >> 4 | columns_apart >> 4 << 16) | (u64)(1024 >> 4) << 32 | (u64)1 << 62;
}

// Starts the products of planes, each into the sums of its order. a(i) and b(i) give plane i of the operands.
// Unless `keep_first`, order 0 starts from zero; `keep_rest` is the same for the others.
template <int N, class A, class B>
DEVICE void start_planes(f32 (&orders)[PLANES][N][4], A a, B b, bool keep_first, bool keep_rest) {
#pragma unroll
    for (int i = 0; i < PLANES; i++)
#pragma unroll
        for (int j = 0; i + j < PLANES; j++)
            start_product(orders[i + j], a(i), b(j), i > 0 || (j > 0 ? keep_rest : keep_first));
}

template <int N> DEVICE void pin_planes(f32 (&orders)[PLANES][N][4]) {
#pragma unroll
    for (int i = 0; i < PLANES; i++)
        pin(orders[i]);
}

// Calls use(sum, the same element of the orders' joined sum) for each element.
template <int N, class Use> DEVICE void join_planes(f32 (&sums)[N][4], f32 (&orders)[PLANES][N][4], Use use) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++)
        use(sums[i / 4][i % 4], joined([&](int order) { return orders[order][i / 4][i % 4]; }));
}
