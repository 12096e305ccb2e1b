/* What a compiled kernel and the emulated driver know of each other. A kernel sees it, so it includes
 * nothing. */
#pragma once

#pragma GCC visibility push(default)

enum { EMULATOR_MAX_PARAMETERS = 512, EMULATOR_SHARED_BASE = 1024 };

/* A module exports one as NAME_entry. */
typedef struct emulator_entry {
    void (*call)(void **arguments);
    const int *max_threads;          /* null without launch bounds */
    char *static_begin, *static_end; /* its __shared__ arrays */
    int parameter_count;
    unsigned char parameter_bytes[EMULATOR_MAX_PARAMETERS];
} emulator_entry;

/* Of the thread that is running. */
typedef struct emulator_place {
    struct {
        unsigned x, y, z;
    } thread, block, threads, blocks;
    unsigned cluster;
} emulator_place;
extern emulator_place emulator_here;

/* Ends the launch. */
__attribute__((noreturn, format(printf, 1, 2))) void emulator_fail(const char *format, ...);

/* Threads that meet must come from the same `line` of the source. */
void emulator_barrier(int line);
unsigned long long emulator_shuffle(unsigned long long value, unsigned from_lane, int line);
void emulator_sync_warp(int line);
void emulator_load_matrices(unsigned *to, unsigned from, int transposed, int line);
void emulator_multiply(float *c, const unsigned *a, unsigned b0, unsigned b1, int bf16, int line);

void *emulator_shared(unsigned address, unsigned bytes, unsigned alignment);
void emulator_copy(unsigned to, const void *from, int valid);
void emulator_commit_copies(void);
void emulator_await_copies(int pending);
void emulator_await_previous(void);
void emulator_prefetch(const void *from, unsigned bytes);

void emulator_cluster_arrive(void);
void emulator_cluster_wait(void);

void emulator_barrier_init(unsigned address, unsigned arrivals);
void emulator_publish_barriers(void);
void emulator_barrier_arrive(unsigned address, unsigned expected_bytes);
void emulator_barrier_wait(unsigned address, unsigned parity, int line);
void emulator_send(unsigned rank, unsigned to, unsigned barrier_address, const float *from, unsigned bytes);
/* `offsets` is null unless the map is of windows. */
void emulator_copy_box(unsigned to, const void *map, unsigned barrier_address, int rank, const int *at,
                       const unsigned short *offsets);

void emulator_begin_products(void);
/* `a` is a descriptor if `registers` is null. Otherwise `b` is transposed. */
void emulator_start_product(float *sums, int columns, const unsigned *registers, unsigned long long a,
                            unsigned long long b, int keep_sums, int bf16);
void emulator_commit_products(void);
void emulator_await_products(int pending, int line);

float emulator_widen(unsigned short x, int bf16);
unsigned short emulator_narrow(float x, int bf16);

#pragma GCC visibility pop
