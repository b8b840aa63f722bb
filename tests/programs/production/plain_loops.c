// Usage: plain_loops SHAPE. Servers with few functions of their own, which are built without tracing.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOT_INLINED __attribute__((noipa))

enum { STALL_MICROSECONDS = 600000 };

static struct pollfd never = {-1, POLLIN};
static sem_t free_slots;

// It waits in two ways, each twice.
NOT_INLINED void handle(int request) {
    if (request % 50 == 20) usleep(STALL_MICROSECONDS);
    if (request % 50 == 40) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        sem_timedwait(&free_slots, &deadline);
    }
    __asm__ volatile("");
}

NOT_INLINED void read_request(int client) {
    poll(&(struct pollfd){client, POLLIN}, 1, 1000);
    close(client);
}

// Its clients are slow to come, and nothing else is.
NOT_INLINED void accept_clients(void) {
    enum { CLIENTS = 4 };
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, CLIENTS)) abort();
    if (fork() == 0) {
        for (int i = 0; i < CLIENTS; i++) {
            usleep(STALL_MICROSECONDS);
            int server = socket(AF_UNIX, SOCK_STREAM, 0);
            if (connect(server, (void *)&address, sizeof address)) abort();
            close(server);
        }
        _exit(0);
    }
    for (int i = 0; i < CLIENTS; i++) read_request(accept(listener, NULL, NULL));
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Each round takes the same time, a part of which is a wait for the CPU that it shares with a child.
NOT_INLINED void take_turns(void) {
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(sched_getcpu(), &cpu);
    int ends[2];
    char byte = 0;
    if (sched_setaffinity(0, sizeof cpu, &cpu) || socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) abort();
    if (fork() == 0) {
        close(ends[0]);
        while (read(ends[1], &byte, 1) == 1 && write(ends[1], &byte, 1) == 1) {}
        _exit(0);
    }
    for (int round = 0; round < 5; round++) {
        poll(&never, 1, 1);
        for (long end = microseconds() + STALL_MICROSECONDS; microseconds() < end;) {
            if (write(ends[0], &byte, 1) != 1 || read(ends[0], &byte, 1) != 1) abort();
        }
    }
    close(ends[0]);
}

// A health check, which has no event loop.
NOT_INLINED void *check_now_and_then(void *unused) {
    for (int check = 0; check < 4; check++) {
        for (int i = 0; i < 3; i++) poll(&never, 1, 1);
        usleep(STALL_MICROSECONDS);
    }
    return unused;
}

NOT_INLINED void *serve(void *unused) {
    for (int request = 0; request < 100; request++) poll(&never, 1, 1), handle(request);
    return unused;
}

// Each plugin takes the addresses of the one before it.
NOT_INLINED void run_plugins(void) {
    for (int round = 0; round < 3; round++) {
        void *plugin = dlopen(round % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        void (*run)(void) = dlsym(plugin, "run");
        for (int i = 0; i < 3; i++) {
            poll(&never, 1, 1);
            if (i == 1) run();
        }
        dlclose(plugin);
    }
}

int main(int argc, char **argv) {
    const char *shape = argv[argc - 1];
    sem_init(&free_slots, 0, 0);
    if (strcmp(shape, "accept") == 0) {
        accept_clients();
    } else if (strcmp(shape, "steady") == 0) {
        take_turns();
    } else if (strcmp(shape, "handler") == 0) {
        pthread_t threads[2];
        pthread_create(&threads[0], NULL, serve, NULL);
        pthread_create(&threads[1], NULL, check_now_and_then, NULL);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    } else if (strcmp(shape, "plugins") == 0) {
        run_plugins();
    } else if (fork() == 0) {
        // This worker calls no function of the program's.
        for (int round = 0; round < 100; round++) {
            poll(&never, 1, 1);
            if (round == 50) usleep(STALL_MICROSECONDS);
        }
        _exit(0);
    }
    wait(NULL);
    return 0;
}
