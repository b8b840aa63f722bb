// Signal handlers and forked children take snapshots while the program is taking its own.
//@ group survive
//@ env FUNTRACE_LOG_BUF_SIZE=14
//@ trace child.raw
//@ thread main
//@   in_child
//@ trace handler.raw
//@ only leaf
//@ count leaf 100..
#include "case.h"

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

static struct funtrace_snapshot *volatile of_handler;
static volatile int signals, stop;

TRACED void leaf(void) { WORK(); }
TRACED void in_child(void) { WORK(); }

UNTRACED void on_alarm(int signal) {
    struct funtrace_snapshot *snapshot = funtrace_pause_and_get_snapshot();
    funtrace_free_snapshot(__atomic_exchange_n(&of_handler, snapshot, __ATOMIC_ACQ_REL));
    signals++;
}

UNTRACED void *photographer(void *arg) {
    while (!stop) {
        leaf();
        funtrace_free_snapshot(funtrace_pause_and_get_snapshot());
    }
    return arg;
}

UNTRACED int main(void) {
    for (int i = 0; i < 100; i++) leaf();
    pthread_t thread = spawn(photographer, NULL);
    for (int i = 0; i < 10; i++) {
        int status;
        if (fork() == 0) {
            in_child();
            save("child.raw", funtrace_pause_and_get_snapshot());
            _exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    while (signals < 100) funtrace_free_snapshot(funtrace_pause_and_get_snapshot_up_to_age(100000));
    signal(SIGALRM, SIG_IGN);
    stop = 1;
    join(thread);
    save("handler.raw", of_handler);
    return 0;
}
