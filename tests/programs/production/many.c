// Two threads call a thousand small functions, checking every result, until stdin is closed.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define TRACED __attribute__((noinline))

#define TEN(each, p) each(p##0) each(p##1) each(p##2) each(p##3) each(p##4) each(p##5) each(p##6) each(p##7) each(p##8) each(p##9)
#define HUNDRED(each, p) TEN(each, p##0) TEN(each, p##1) TEN(each, p##2) TEN(each, p##3) TEN(each, p##4) TEN(each, p##5) TEN(each, p##6) TEN(each, p##7) TEN(each, p##8) TEN(each, p##9)
#define THOUSAND(each) HUNDRED(each, 10) HUNDRED(each, 11) HUNDRED(each, 12) HUNDRED(each, 13) HUNDRED(each, 14) HUNDRED(each, 15) HUNDRED(each, 16) HUNDRED(each, 17) HUNDRED(each, 18) HUNDRED(each, 19)

static volatile long zero;
static volatile int stop;

TRACED long leaf(long x) { return x + zero; }

#define DEFINE(n) TRACED long step_##n(long x) { return leaf(x) + n; }
#define NAME(n) step_##n,
THOUSAND(DEFINE)
static long (*const steps[])(long) = {THOUSAND(NAME)};

// Its hooks are switched too, in the middle of recursion.
TRACED long step_recursive(long depth) {
    volatile long one = 1;
    return depth ? step_recursive(depth - 1) + one : leaf(0);
}

TRACED void lap(void) {
    for (long i = 0; i < 1000; i++)
        if (steps[i](i) != 2 * i + 1000 || (i % 100 == 0 && step_recursive(20) != 20)) abort();
}

TRACED void *work(void *unused) {
    while (!stop) lap();
    return unused;
}

int main(void) {
    // Lets funtrace read this process where Yama allows that only to its ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
    puts("ready");
    fflush(stdout);
    getchar();
    stop = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return 0;
}
