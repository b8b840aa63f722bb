// A server with an event loop, which takes one-letter commands from stdin and answers each with "done".
// Its argument is the function that waits: epoll (the default), poll or select.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef PLAIN
#define funtrace_note(...) (void)0
#define funtrace_note_number(...) (void)0
#define funtrace_disable_tracing() (void)0
#define funtrace_enable_tracing() (void)0
#else
#include <funtrace.h>
#endif

#define TRACED __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))

static volatile long state;
static int silent_pipe[2], epoll;
static const char *kind;

UNTRACED static void sleep_ms(long ms) {
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

TRACED void parse(void) { state++; }
TRACED void rebuild_index(long ms) { sleep_ms(ms); state++; }
TRACED void on_timer(void) { sleep_ms(10); state++; }
TRACED void dereference(int *volatile pointer) { state += *pointer; }

TRACED void ask_backend(int ms) {
    poll(&(struct pollfd){silent_pipe[0], POLLIN}, 1, ms);
    state++;
}

TRACED void *wait_to_be_cancelled(void *unused) {
    ask_backend(-1);
    return unused;
}

TRACED void query_database(void) {
    volatile char buffer[2048];
    buffer[0] = 0;
    for (int i = 0; i < 3; i++) ask_backend(1);
    state += buffer[0];
}

TRACED void *work_once(void *unused) {
    sem_t more_work;
    sem_init(&more_work, 0, 0);
    query_database();
    sem_wait(&more_work);
    return unused;
}

TRACED void serve(char command) {
    parse();
    funtrace_note_number("command", command);
    if (command == 's') funtrace_note("path", "/a\"b\n`c");
    if (command == 's') rebuild_index(400);
    if (command == 'h') rebuild_index(2800);
    if (command == 'H') rebuild_index(100000);
    if (command == 'm') rebuild_index(3);
    if (command == 'b') ask_backend(400);
    if (command == 'd') funtrace_disable_tracing();
    if (command == 'c') dereference(NULL);
    for (int round = 0; command == 'O' && round < 10000; round++) {
        for (int i = 0; i < 1000; i++) parse();
        rebuild_index(10);
    }
    if (command == 'o') {
        rebuild_index(400);
        for (int i = 0; i < 50000; i++) parse();
    }
    state++;
}

TRACED void in_child(char command) {
    if (fork() == 0) {
        serve(command);
        // The memory of a process that `watch` has not started goes with it.
        sleep_ms(1500);
        _exit(0);
    }
    // The child stays a zombie for a moment, so that any kernel tells how it ended.
    waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOWAIT);
    sleep_ms(200);
    wait(NULL);
}

TRACED void dispatch(char command) {
    pthread_t thread;
    void *result;
    switch (command) {
    case 'q': for (int i = 0; i < 100; i++) serve('q'); break;
    case 'M': for (int i = 0; i < 300; i++) serve('m'); break;
    case 'w': pthread_create(&thread, NULL, work_once, NULL); break;
    case 'F': in_child('s'); break;
    case 'C': in_child('c'); break;
    case 'P':
        // This worker lasts as long as the server.
        if (fork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), pause();
        break;
    case 'x':
        pthread_create(&thread, NULL, wait_to_be_cancelled, NULL);
        sleep_ms(20);
        pthread_cancel(thread);
        pthread_join(thread, &result);
        if (result != PTHREAD_CANCELED) abort();
        break;
    default: serve(command);
    }
    if (command == 'd') funtrace_enable_tracing();
    state++;
}

TRACED void wait_for_command(void) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(0, &set);
    if (!strcmp(kind, "poll")) poll(&(struct pollfd){0, POLLIN}, 1, -1);
    else if (!strcmp(kind, "select")) select(1, &set, NULL, NULL, NULL);
    else epoll_wait(epoll, &(struct epoll_event){0}, 1, -1);
    state++;
}

int main(int argc, char **argv) {
    kind = argc > 1 ? argv[1] : "epoll";
    if (pipe(silent_pipe)) abort();
    epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN});
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (char command; wait_for_command(), read(0, &command, 1) == 1; puts("done")) {
        if (command == 'e') return 7;
        // No single call is slow in these two.
        if (command == 't') for (int i = 0; i < 40; i++) on_timer();
        else if (command == 'u') sleep_ms(400);
        else dispatch(command);
    }
    return 0;
}
