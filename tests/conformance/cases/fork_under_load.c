// Children forked while other threads start, end and take snapshots can do all of that themselves.
//@ group survive
//@ compiled because under `run` the program writes no file
//@ env FUNTRACE_LOG_BUF_SIZE=12 FUNTRACE_GC_MAX_AGE_MS=1
//@ stderr
//@ trace funtrace.*.raw
//@ count /child_work 1
//@ only child_work brief leaf
#include "case.h"

static volatile int stop;

TRACED void leaf(void) { WORK(); }
TRACED void *brief(void *unused) { leaf(); WORK(); return NULL; }
TRACED void child_work(void) { leaf(); WORK(); }

TRACED void *churn(void *takes_snapshots) {
    while (!stop) {
        join(spawn(brief, NULL));
        if (takes_snapshots) funtrace_free_snapshot(funtrace_pause_and_get_snapshot());
    }
    return NULL;
}

UNTRACED int main(void) {
    pthread_t threads[] = {spawn(churn, NULL), spawn(churn, "snapshots")};
    for (int round = 0; round < 60; round++) {
        pid_t child = fork();
        if (child == 0) {
            child_work();
            join(spawn(brief, NULL));
            if (round % 20 == 19) snapshot();
            else funtrace_free_snapshot(funtrace_pause_and_get_snapshot());
            exit(0);
        }
        await_child(child, 0);
    }
    stop = 1;
    join(threads[0]);
    join(threads[1]);
    return 0;
}
