/* The emulated GPU. It runs one cluster at a time, each of whose threads is a fiber. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "calls.h"

enum {
    WARP = 32,
    MAX_THREADS = 1024,
    MAX_CLUSTER = 8,
    DEFAULT_SHARED_BYTES = 48 << 10,
    MAX_SHARED_BYTES = 227 << 10,
    POISON = 0xff, /* NaN in every float type */
};

typedef struct launch {
    const char *name;
    const emulator_entry *entry;
    unsigned blocks, threads, cluster, shared_bytes;
    bool overlaps;
    uint64_t arguments[EMULATOR_MAX_PARAMETERS];
} launch;

/* A write to shared memory that has not landed yet. */
typedef struct transfer {
    char *to;
    int batch; /* of copies, or REMOTE for a store to another block */
    char bytes[16];
} transfer;
enum { REMOTE = -1 };

typedef enum thread_state { READY, AT_WARP, AT_BLOCK, AT_CLUSTER, EXITED } thread_state;

typedef struct thread {
    void *stack;
    thread_state state;
    int line;                              /* where it waits */
    void (*together)(struct thread *warp); /* what its warp is to do when all are AT_WARP */
    void *operands;                        /* for that */
    unsigned rank, number;                 /* of its block in the cluster, and its own in the block */
    int batches, arrivals, waits;          /* of copies, and at the cluster's barrier */
    int transfer_count, transfer_room;
    transfer *transfers;
} thread;

typedef struct block {
    char *shared;
    int waits, waits_needed; /* at the cluster's barrier: those done, and those that stores to it rely on */
    char statics[DEFAULT_SHARED_BYTES]; /* its __shared__ arrays while another block runs */
} block;

typedef struct machine {
    const launch *launch;
    thread *running;
    bool awaited;
    block blocks[MAX_CLUSTER];
} machine;
extern machine gpu;

/* Runs the whole grid, and returns null or what went wrong. One call at a time. */
const char *machine_run(launch *l);
/* Suspends the running thread until those it waits for have come. */
void machine_wait(thread_state state, int line);

/* Poisoned memory whose end, rounded up to 16 bytes, touches a guard page. Null if there is none. */
char *guarded_allocate(size_t bytes);
void guarded_free(char *start);
bool guarded_holds(const char *start, size_t bytes);
