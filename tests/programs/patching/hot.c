// Threads call small functions until the code of each is what the file has, which shows that they
// have been culled and cost nothing. The results must be right throughout.
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRACED __attribute__((noipa))

enum { THREADS = 3, COMPARED_BYTES = 5 };

extern const char __ehdr_start[];
static atomic_bool is_done;

TRACED long triple(long value) { return value * 3 + 1; }
TRACED long mix(long value) { return triple(value) - triple(value - 1) + value; }

TRACED void *spin(void *unused) {
    for (long i = 0; !is_done; i++) {
        if (mix(i) != i + 3) abort();
    }
    return unused;
}

TRACED int is_original(const void *function) {
    char original[COMPARED_BYTES];
    int file = open("/proc/self/exe", O_RDONLY);
    if (pread(file, original, sizeof original, (const char *)function - __ehdr_start) < 0) abort();
    close(file);
    return memcmp(original, function, sizeof original) == 0;
}

TRACED void rare(void) { puts(is_original(rare) ? "original" : "patched"); }

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, spin, NULL);
    while (!is_original(triple) || !is_original(mix)) usleep(10000);
    is_done = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    rare();
    return 0;
}
