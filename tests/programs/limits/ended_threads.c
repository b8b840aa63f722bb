// Usage: ended_threads THREADS CALLS [lock]. Runs threads one after another, and prints by how many
// MiB its address space grew at most.
#define _GNU_SOURCE
#include <funtrace.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static volatile int sink;

__attribute__((noinline)) void leaf(void) { sink++; }

void *errand(void *calls) {
    for (long call = 0; call < (long)calls; call++) leaf();
    return NULL;
}

NOFUNTRACE static long mapped_mib(void) {
    long pages = 0;
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || fscanf(sizes, "%ld", &pages) != 1) exit(3);
    fclose(sizes);
    return pages >> 8;
}

NOFUNTRACE int main(int argc, char **argv) {
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 64 << 10);
    if (argc > 3 && mlockall(MCL_FUTURE) != 0) return 4;
    long before = 0, most = 0;
    for (int number = 0; number < atoi(argv[1]); number++) {
        pthread_t thread;
        if (pthread_create(&thread, &small_stack, errand, (void *)atol(argv[2])) != 0) return 5;
        pthread_join(thread, NULL);
        long now = mapped_mib();
        if (number == 0) before = now;
        if (now > most) most = now;
    }
    printf("%ld\n", most - before);
    if (getenv("SNAPSHOT")) funtrace_pause_and_write_current_snapshot();
    return 0;
}
