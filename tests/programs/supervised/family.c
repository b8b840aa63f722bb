// Obeys its arguments, or else the words on its input, and prints its pid when it waits for one.
// After a fork, the child takes the following words.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "funtrace.h"

#define TRACED __attribute__((noinline))
static volatile int sink;

TRACED void work(void) { sink++; }
TRACED void nap(void) { sink += usleep(50000); }
TRACED void *in_thread(void *unused) { work(); return unused; }

// The children all live until the last has made its calls.
static void fork_crowd(int size) {
    int called[2], released[2];
    char byte;
    if (pipe(called) || pipe(released)) abort();
    for (int child = 0; child < size; child++) {
        if (fork() == 0) {
            close(released[1]);
            for (int call = 0; call < 1000; call++) work();
            close(called[1]);
            _exit(read(released[0], &byte, 1));
        }
    }
    close(called[1]);
    if (read(called[0], &byte, 1) != 0) abort();
    printf("%d\n", getpid());
    fflush(stdout);
    if (scanf("%*s") != 0) abort();
    close(released[1]);
    while (wait(NULL) > 0) {}
}

static void churn_threads(void) {
    for (int round = 0; round < 1000; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
    }
}

static void exit_when_input_closes(void) {
    while (poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1) < 0) {}
    _exit(0);
}

static void obey(const char *word) {
    if (!strcmp(word, "work")) work();
    if (!strcmp(word, "nap")) nap();
    if (!strcmp(word, "snapshot")) funtrace_pause_and_write_current_snapshot();
    if (!strcmp(word, "crowd")) fork_crowd(100);
    if (!strcmp(word, "threads")) churn_threads();
    if (!strcmp(word, "flood")) for (int call = 0; call < 1000000; call++) work();
    if (!strcmp(word, "unshare") && unshare(CLONE_NEWUSER | CLONE_NEWNET)) abort();
    if (!strcmp(word, "daemon") && daemon(1, 1)) abort();
    if (!strcmp(word, "fork") && fork() > 0) wait(NULL);
    if (!strcmp(word, "fork-and-exit") && fork() > 0) exit(wait(NULL) < 0);
    if (!strcmp(word, "fork-twice") && fork() > 0) exit_when_input_closes();
    if (!strcmp(word, "fork-twice") && fork() > 0) _exit(0);
    if (!strcmp(word, "exec")) execl("./program", "program", NULL);
    if (!strcmp(word, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(word, "crash")) raise(SIGKILL);
}

int main(int count, char **arguments) {
    for (int position = 1; position < count; position++) obey(arguments[position]);
    if (count > 1) return 0;
    setvbuf(stdin, NULL, _IONBF, 0);
    for (char word[16]; printf("%d\n", getpid()), fflush(stdout), scanf("%15s", word) == 1;)
        obey(word);
    return 0;
}
