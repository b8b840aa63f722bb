// Usage: clock_jump snapshot|exit|shell [COMMAND]. A child whose monotonic clock has jumped against
// the TSC, as in a suspend, naps twice and prints how many nanoseconds the second nap took.
#define _GNU_SOURCE
#include <fcntl.h>
#include <funtrace.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

NOFUNTRACE static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noinline)) int nap(void) { return usleep(30000) + 1; }

NOFUNTRACE int main(int argc, char **argv) {
    const char *offset = "monotonic 2 0\n";
    if (unshare(CLONE_NEWTIME) != 0) return 3;
    if (write(open("/proc/self/timens_offsets", O_WRONLY), offset, strlen(offset)) < 0) return 4;
    if (fork() != 0) return wait(NULL) < 0;
    nap();
    long start = nanoseconds();
    nap();
    printf("%ld\n", nanoseconds() - start);
    fflush(stdout);
    if (strcmp(argv[1], "snapshot") == 0)
        funtrace_write_snapshot("funtrace.raw", funtrace_pause_and_get_snapshot());
    if (strcmp(argv[1], "shell") == 0) return system(argv[2]) != 0;
    return 0;
}
