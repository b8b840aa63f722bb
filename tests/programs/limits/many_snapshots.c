// Prints the page faults of 100 snapshots that replace each other, and then how many MiB stay mapped
// once 100 that were held together have been freed.
#define _GNU_SOURCE
#include <funtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static volatile int sink;

__attribute__((noinline)) void leaf(void) { sink++; }

NOFUNTRACE static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

NOFUNTRACE static long mapped_mib(void) {
    long pages = 0;
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || fscanf(sizes, "%ld", &pages) != 1) exit(3);
    fclose(sizes);
    return pages >> 8;
}

NOFUNTRACE int main(void) {
    struct funtrace_snapshot *held[100];
    for (int call = 0; call < 40000; call++) leaf();
    long faults = page_faults();
    held[0] = funtrace_pause_and_get_snapshot();
    for (int round = 1; round < 100; round++) {
        held[round] = funtrace_pause_and_get_snapshot();
        funtrace_free_snapshot(held[round - 1]);
    }
    faults = page_faults() - faults;

    long before = mapped_mib();
    for (int round = 0; round < 100; round++) held[round] = funtrace_pause_and_get_snapshot();
    for (int round = 0; round < 100; round++) funtrace_free_snapshot(held[round]);
    printf("%ld %ld\n", faults, mapped_mib() - before);
    return 0;
}
