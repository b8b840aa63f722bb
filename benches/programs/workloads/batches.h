// For each number on stdin, serves that many requests and prints the checksum so far.
// `request` is an expression of `id`.
#include <stdio.h>

#define SERVE_BATCHES(request)                                   \
    long checksum = 0;                                           \
    for (int id = 0, count; scanf("%d", &count) == 1;) {         \
        for (; count > 0; count--, id++) checksum += (request);  \
        printf("%ld\n", checksum);                               \
        fflush(stdout);                                          \
    }
