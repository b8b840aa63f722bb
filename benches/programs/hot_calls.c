// hot_calls CALLS THREADS [off]: each thread makes so many calls to a function that does next to nothing.
#include <pthread.h>
#include <stdlib.h>

void funtrace_disable_tracing(void) __attribute__((weak));

static long calls;

// uftrace patches only a function that has five bytes before its return.
__attribute__((noipa)) long leaf(long sum) {
    __asm__ volatile("nopl (%rax)");
    return sum + 1;
}

void *loop(void *unused) {
    long sum = 0;
    while (sum < calls) sum = leaf(sum);
    return NULL;
}

int main(int count, char **arguments) {
    calls = atol(arguments[1]);
    if (count > 3) funtrace_disable_tracing();
    int others = atoi(arguments[2]) - 1;
    pthread_t threads[others + 1];
    for (int i = 0; i < others; i++) pthread_create(&threads[i], NULL, loop, NULL);
    loop(NULL);
    for (int i = 0; i < others; i++) pthread_join(threads[i], NULL);
    return 0;
}
