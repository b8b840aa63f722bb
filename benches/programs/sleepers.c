// sleepers THREADS GIGABYTES: threads that wait, beside a heap of that size. It prints a line when it
// is ready, and ends with its input.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

char *volatile heap;

static void on_signal(int number) {}

static void *wait_for_events(void *epoll) {
    struct epoll_event event;
    epoll_wait(*(int *)epoll, &event, 1, -1);
    abort();
}

int main(int count, char **arguments) {
    // With a handler, funtrace must search the heap for its frames.
    signal(SIGUSR1, on_signal);
    size_t size = (size_t)atoi(arguments[2]) << 30;
    heap = memset(malloc(size + 1), 1, size);
    int epoll = epoll_create1(0);
    pthread_t thread;
    for (int i = 1; i < atoi(arguments[1]); i++) pthread_create(&thread, NULL, wait_for_events, &epoll);
    puts("ready");
    fflush(stdout);
    return getchar() != EOF;
}
