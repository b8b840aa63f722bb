// Prints the layout version of its own runtime, and serves a batch of requests on a thread.
// One request of each batch sleeps. Usage: server REQUESTS [snapshot|kill|repeat|spin|PLUGIN]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))

// Declared here, because today's header is no part of a released program.
void funtrace_pause_and_write_current_snapshot(void);

static volatile int sink;

TRACED void token(void) { sink++; }
TRACED void parse(void) { token(); token(); sink++; }
TRACED void nap(void) { usleep(300000); sink++; }
TRACED void after_snapshot(void) { sink++; }

TRACED void serve(long request) {
    parse();
    if (request == 7) nap();
    sink++;
}

TRACED void *batch(void *requests) {
    for (long request = 0; request < (long)requests; request++) serve(request);
    return NULL;
}

UNTRACED static void serve_batch(long requests) {
    pthread_t thread;
    pthread_create(&thread, NULL, batch, (void *)requests);
    pthread_join(thread, NULL);
}

// Makes hot calls for half a second of CPU time.
TRACED void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;)
        for (int i = 0; i < 10000; i++) token();
}

// The registry starts a mapping, with a magic word and then the version.
UNTRACED static void print_layout_version(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int memory = open("/proc/self/mem", O_RDONLY);
    struct { char magic[8]; unsigned long version; } header;
    for (unsigned long start; fscanf(maps, "%lx%*[^\n]", &start) == 1;)
        if (pread(memory, &header, sizeof header, start) == sizeof header &&
            !memcmp(header.magic, "FUNTRREG", 8))
            printf("layout %lu\n", header.version);
}

int main(int argc, char **argv) {
    long requests = atol(argv[1]);
    const char *action = argc > 2 ? argv[2] : "";
    // Lets funtrace and gcore read this process where Yama allows that only to its ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    print_layout_version();
    serve_batch(requests);

    if (!strcmp(action, "snapshot")) {
        funtrace_pause_and_write_current_snapshot();
        after_snapshot();
    } else if (!strcmp(action, "kill")) {
        raise(SIGKILL);
    } else if (!strcmp(action, "repeat")) {
        // Another batch for each line of input.
        for (puts("served"); getchar() != EOF; puts("served")) serve_batch(requests);
    } else if (!strcmp(action, "spin")) {
        spin();
    } else if (*action) {
        void *plugin = dlopen(action, RTLD_NOW);
        if (!plugin) abort();
        ((void (*)(void))dlsym(plugin, "plugin_main"))();
        dlclose(plugin);
    }
    return 0;
}
