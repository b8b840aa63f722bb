// Sleeps, is woken and is preempted, and then ends in the way that its argument names.
#define _GNU_SOURCE
#include <funtrace.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))

static sem_t ping, pong;
static volatile int sink;

TRACED void nap(void) { usleep(20000); sink++; }
TRACED void blink(void) { sink++; }
TRACED void await_ping(void) { sem_wait(&ping); sink++; }
TRACED void hang(void) { puts("ready"); fflush(stdout); getchar(); sink++; }

TRACED void spin(void) {
    struct timespec used;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used); while (used.tv_nsec < 20000000);
}

TRACED void* worker(void* unused) {
    pthread_setname_np(pthread_self(), "io: \"a-1\" b");
    await_ping();
    return unused;
}

TRACED void* rival(void* unused) { spin(); return unused; }

NOFUNTRACE void* echo(void* rounds) {
    for (long i = 0; i < (long)rounds; i++) { sem_wait(&ping); sem_post(&pong); }
    return NULL;
}

TRACED void rally(long rounds) {
    pthread_t thread;
    pthread_create(&thread, NULL, echo, (void*)rounds);
    for (long i = 0; i < rounds; i++) { sem_post(&ping); sem_wait(&pong); }
    pthread_join(thread, NULL);
}

int main(int argc, char** argv) {
    const char* ending = argc > 1 ? argv[1] : "";
    // Lets funtrace and gcore read this process where Yama allows that only to its ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);

    pthread_t threads[3];
    pthread_create(&threads[0], NULL, worker, NULL);
    nap();
    usleep(30000);
    sem_post(&ping);
    for (int i = 1; i < 3; i++) pthread_create(&threads[i], NULL, rival, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);

    if (!strcmp(ending, "since")) {
        uint64_t start = funtrace_time();
        printf("%llu\n", (unsigned long long)start);
        nap();
        funtrace_write_snapshot("funtrace.raw", funtrace_pause_and_get_snapshot_starting_at_time(start));
        return 0;
    }
    if (!strcmp(ending, "busy")) {
        uint64_t start = funtrace_time();
        blink();
        funtrace_write_snapshot("funtrace.raw", funtrace_pause_and_get_snapshot_starting_at_time(start));
        return 0;
    }
    if (!strcmp(ending, "fork") && fork() == 0) nap();
    if (!strcmp(ending, "twice") || !strcmp(ending, "burst")) funtrace_pause_and_write_current_snapshot();
    if (!strcmp(ending, "burst")) { rally(2000); nap(); }
    if (!strcmp(ending, "overrun")) {
        funtrace_free_snapshot(funtrace_pause_and_get_snapshot());
        kill(getppid(), SIGSTOP);
        rally(10000);
        nap();
        kill(getppid(), SIGCONT);
    }
    if (!strcmp(ending, "hang")) hang();
    if (!strcmp(ending, "kill")) raise(SIGKILL);
    wait(NULL);
    funtrace_pause_and_write_current_snapshot();
    return 0;
}
