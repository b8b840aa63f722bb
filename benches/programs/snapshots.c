// Usage: snapshots ROUNDS. Each round prints the nanoseconds of: a memcpy of a full 1 MiB ring, the
// same again, a snapshot of that ring, and a snapshot of its last 100 calls. A snapshot's time
// includes freeing the one before, as in a program that keeps its slowest request.
#include <funtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RING_BYTES = 1 << 20, RING_CALLS = RING_BYTES / 32 };

static volatile int sink;
static char ring[RING_BYTES];
// Like the memory of a snapshot, each is written in every other round, and so is no warmer.
static char copies[4][RING_BYTES];

__attribute__((noinline)) void leaf(void) { sink++; }

NOFUNTRACE static void make_calls(int count) {
    while (count--) leaf();
}

NOFUNTRACE static uint64_t time_memcpy(void) {
    static int turn;
    memset(ring, ++turn, RING_BYTES);
    uint64_t start = funtrace_time();
    memcpy(copies[turn % 4], ring, RING_BYTES);
    __asm__ volatile("" : : "r"(copies) : "memory");
    return funtrace_time() - start;
}

NOFUNTRACE static uint64_t time_snapshot(struct funtrace_snapshot **held, uint64_t since) {
    uint64_t start = funtrace_time();
    struct funtrace_snapshot *snapshot = since
        ? funtrace_pause_and_get_snapshot_starting_at_time(since)
        : funtrace_pause_and_get_snapshot();
    funtrace_free_snapshot(*held);
    *held = snapshot;
    return funtrace_time() - start;
}

NOFUNTRACE int main(int argc, char **argv) {
    struct funtrace_snapshot *whole = NULL, *recent = NULL;
    double nanos = 1e9 / funtrace_ticks_per_second();
    for (int round = 0; round < atoi(argv[1]); round++) {
        uint64_t baseline = time_memcpy();
        make_calls(RING_CALLS);
        uint64_t of_whole = time_snapshot(&whole, 0);
        uint64_t control = time_memcpy();
        uint64_t since = funtrace_time();
        make_calls(100);
        uint64_t of_recent = time_snapshot(&recent, since);
        printf("%.0f %.0f %.0f %.0f\n", baseline * nanos, control * nanos, of_whole * nanos,
               of_recent * nanos);
    }
    funtrace_write_snapshot("whole.raw", whole);
    funtrace_write_snapshot("recent.raw", recent);
    return 0;
}
