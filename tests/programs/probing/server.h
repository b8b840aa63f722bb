// A server with one slow request, among threads that have nothing to do with it.
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define TRACED __attribute__((noinline)) static
// Stands for a function that was culled.
#define UNTRACED __attribute__((noinline, no_instrument_function)) static
#define INLINED static inline __attribute__((always_inline, no_instrument_function))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")
// A call that fails, as it would with EINTR, fails the test.
#define CHECK(condition) \
    do { \
        if (!(condition)) perror(#condition), _exit(1); \
    } while (0)

enum { DELAY_MS = 500 };

static sem_t ready;

INLINED void sleep_ms(long ms) {
    struct timespec time = {ms / 1000, ms % 1000 * 1000000};
    CHECK(nanosleep(&time, NULL) == 0);
}

INLINED double clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// Repeats a statement until it has had this much of a CPU, however busy the machine is.
#define FOR_CPU_MS(ms) \
    for (double end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + (ms); clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;)

INLINED void churn(void) {
    for (unsigned long state = 1, round = 0; round < 200000; round++) {
        state = state * 0x9e3779b97f4a7c15 + round;
        __asm__ volatile("" : "+r"(state));
    }
}

static pthread_t start_thread(const char *name, void *(*run)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, NULL) == 0);
    pthread_setname_np(thread, name);
    return thread;
}

// Starts a thread, and waits until it posts `ready`.
static void start_holder(const char *name, void *(*run)(void *)) {
    start_thread(name, run);
    CHECK(sem_wait(&ready) == 0);
}

TRACED void *innocent_parker(void *unused) {
    sem_t never;
    sem_init(&never, 0, 0);
    sem_post(&ready);
    while (sem_wait(&never) != 0) {}
    return unused;
}

TRACED void innocent_tick(void) { usleep(30000); }

TRACED void *innocent_ticker(void *unused) {
    for (;;) innocent_tick();
    return unused;
}

__attribute__((noinline)) void serve(void (*slow_part)(void)) {
    if (slow_part) slow_part();
    NO_TAIL_CALL();
}

static void warm_up(void) {
    sem_init(&ready, 0, 0);
    start_holder("innocent-1", innocent_parker);
    // It is asleep before the first request.
    sleep_ms(50);
    start_thread("innocent-2", innocent_ticker);
    for (int request = 0; request < 100; request++) serve(NULL);
}
