/* The instructions that kernels call, written from the PTX ISA and not from the templates that they check. */
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

/* ---- Conversions ---- */

static float widen(uint16_t x, bool bf16) {
    union {
        uint32_t bits;
        float value;
    } high = {(uint32_t)x << 16};
    return bf16 ? high.value : _cvtsh_ss(x);
}

float emulator_widen(unsigned short x, int bf16) {
    return widen(x, bf16);
}

unsigned short emulator_narrow(float x, int bf16) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    if (x != x)
        return 0x7fff;
    return bf16 ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT);
}

/* ---- Shared memory ---- */

static char *shared_in(unsigned rank, unsigned address, unsigned bytes, unsigned alignment) {
    int64_t offset = (int64_t)address - EMULATOR_SHARED_BASE;
    if (offset < 0 || offset + bytes > gpu.launch->shared_bytes)
        emulator_fail("%u bytes at %ld are outside the %u of shared memory", bytes, offset,
                      gpu.launch->shared_bytes);
    if (address & (MIN(alignment, 16) - 1))
        emulator_fail("%u bytes at %ld in shared memory are misaligned", bytes, offset);
    return gpu.blocks[rank].shared + offset;
}

void *emulator_shared(unsigned address, unsigned bytes, unsigned alignment) {
    return shared_in(gpu.running->rank, address, bytes, alignment);
}

/* The bytes may land at any time from now on, so nobody can count on the old ones or the new. */
static void send(char *to, const void *from, size_t bytes, int batch) {
    thread *t = gpu.running;
    if (t->transfer_count == t->transfer_room) {
        transfer *grown = realloc(t->transfers, (2 * t->transfer_room + 8) * sizeof *grown);
        if (!grown)
            emulator_fail("no memory for a copy");
        t->transfers = grown;
        t->transfer_room = 2 * t->transfer_room + 8;
    }
    transfer *next = &t->transfers[t->transfer_count++];
    next->to = memset(to, POISON, bytes);
    next->batch = batch;
    memcpy(next->bytes, from, bytes);
}

static void land(int first_batch, int end_batch, size_t bytes) {
    thread *t = gpu.running;
    int kept = 0;
    for (const transfer *each = t->transfers; each < t->transfers + t->transfer_count; each++)
        if (each->batch >= first_batch && each->batch < end_batch)
            memcpy(each->to, each->bytes, bytes);
        else
            t->transfers[kept++] = *each;
    t->transfer_count = kept;
}

void emulator_copy(unsigned to, const void *from, int valid) {
    if ((uintptr_t)from % 16)
        emulator_fail("misaligned copy from %p", from);
    send(emulator_shared(to, 16, 16), valid ? from : (char[16]){0}, 16, gpu.running->batches);
}

void emulator_commit_copies(void) {
    gpu.running->batches++;
}

void emulator_await_copies(int pending) {
    land(0, gpu.running->batches - pending, 16);
}

/* ---- Blocks and clusters ---- */

void emulator_await_previous(void) {
    gpu.awaited = true;
}

void emulator_barrier(int line) {
    machine_wait(AT_BLOCK, line);
}

void emulator_cluster_arrive(int publishes) {
    if (gpu.running->arrivals++ != gpu.running->waits)
        emulator_fail("arrives at the cluster's barrier twice without waiting");
    if (publishes)
        land(REMOTE, REMOTE + 1, 8);
}

void emulator_cluster_wait(void) {
    thread *t = gpu.running;
    if (t->arrivals == t->waits)
        emulator_fail("waits at the cluster's barrier without arriving");
    machine_wait(AT_CLUSTER, 0);
    gpu.blocks[t->rank].waits = ++t->waits;
}

/* The rules go by barriers passed, not by which blocks happen to be running, so a fault shows in any order.
 */
void emulator_store_in_block(unsigned rank, unsigned address, float x, float y) {
    const thread *t = gpu.running;
    if (rank >= gpu.launch->cluster)
        emulator_fail("stores to block %u of a cluster of %u", rank, gpu.launch->cluster);
    char *to = shared_in(rank, address, 8, 8);
    const float pair[] = {x, y};
    if (rank == t->rank) {
        memcpy(to, pair, sizeof pair);
        return;
    }
    if (t->waits == 0)
        emulator_fail("stores to block %u, which may not have started", rank);
    gpu.blocks[rank].waits_needed = MAX(gpu.blocks[rank].waits_needed, t->arrivals + 1);
    send(to, pair, sizeof pair, REMOTE);
}

/* ---- Warps. Each lane leaves its operands, and the scheduler does the work when all have ---- */

static void join_warp(void (*together)(thread *warp), void *operands, int line) {
    gpu.running->together = together;
    gpu.running->operands = operands;
    machine_wait(AT_WARP, line);
}

typedef struct shuffle {
    unsigned long long given, taken;
    int bits;
} shuffle;

static void shuffle_together(thread *warp) {
    for (int lane = 0; lane < WARP; lane++) {
        shuffle *own = warp[lane].operands, *other = warp[(lane ^ own->bits) & (WARP - 1)].operands;
        own->taken = other->given;
    }
}

unsigned long long emulator_shuffle(unsigned long long value, int bits, int line) {
    shuffle own = {value, 0, bits};
    join_warp(shuffle_together, &own, line);
    return own.taken;
}

typedef struct matrix_load {
    unsigned *to;
    const uint16_t *row;
    bool transposed;
} matrix_load;

/* Lanes 8m to 8m + 7 name the rows of matrix m, which goes to register m. Four lanes in turn take a row, two
 * elements each; or a column, if transposed. */
static void load_together(thread *warp) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < WARP; lane++)
        memcpy(matrices[lane / 8][lane % 8], ((matrix_load *)warp[lane].operands)->row, 16);
    for (int lane = 0; lane < WARP; lane++) {
        const matrix_load *own = warp[lane].operands;
        int group = lane / 4, pair = lane % 4 * 2;
        for (int m = 0; m < 4; m++)
            own->to[m] = own->transposed
                             ? matrices[m][pair][group] | (unsigned)matrices[m][pair + 1][group] << 16
                             : matrices[m][group][pair] | (unsigned)matrices[m][group][pair + 1] << 16;
    }
}

void emulator_load_matrices(unsigned *to, unsigned from, int transposed, int line) {
    join_warp(load_together, &(matrix_load){to, emulator_shared(from, 16, 16), transposed}, line);
}

typedef struct fragments {
    float *c;
    uint16_t a[8], b[4]; /* a register's low half comes first */
    bool bf16;
} fragments;

/* The ISA's "Matrix Fragments for mma.m16n8k16 with floating point type". */
static void multiply_together(thread *warp) {
    float a[16][16], b[16][8], product[16][8] = {0};
    for (int lane = 0; lane < WARP; lane++) {
        const fragments *own = warp[lane].operands;
        int group = lane >> 2, pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[i < 2 || (i >= 4 && i < 6) ? group : group + 8][pair + (i & 1) + (i < 4 ? 0 : 8)] =
                widen(own->a[i], own->bf16);
        for (int i = 0; i < 4; i++)
            b[pair + (i & 1) + (i < 2 ? 0 : 8)][group] = widen(own->b[i], own->bf16);
    }
    for (int k = 0; k < 16; k++)
        for (int row = 0; row < 16; row++)
            for (int column = 0; column < 8; column++)
                product[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < WARP; lane++) {
        const fragments *own = warp[lane].operands;
        for (int i = 0; i < 4; i++)
            own->c[i] += product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    }
}

void emulator_multiply(float *c, const unsigned *a, unsigned b0, unsigned b1, int bf16, int line) {
    fragments own = {.c = c, .b = {b0, b0 >> 16, b1, b1 >> 16}, .bf16 = bf16};
    memcpy(own.a, a, sizeof own.a);
    join_warp(multiply_together, &own, line);
}
