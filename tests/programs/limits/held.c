// Usage: held [fork]. Takes a snapshot, changes all that it describes, and only then writes it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <funtrace.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

__attribute__((noinline)) int nap(void) { return usleep(30000) + 1; }
__attribute__((noinline)) void later(void) { sink++; }

void *errand(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    return NULL;
}

NOFUNTRACE static void *use_plugin(const char *path, const char *function) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, function))();
    return plugin;
}

NOFUNTRACE int main(int argc, char **argv) {
    later();
    funtrace_free_snapshot(funtrace_pause_and_get_snapshot_up_to_age(1000000));
    uint64_t since = funtrace_time();
    pthread_t thread;
    pthread_create(&thread, NULL, errand, NULL);
    pthread_join(thread, NULL);
    prctl(PR_SET_NAME, "before");
    void *plugin = use_plugin("./even.so", "even");
    nap();
    struct funtrace_snapshot *snapshot = funtrace_pause_and_get_snapshot_starting_at_time(since);

    // A snapshot gets its last scheduler events a moment after it is taken.
    usleep(300000);
    if (argc > 1 && fork() != 0) return wait(NULL) < 0;
    prctl(PR_SET_NAME, "after");
    dlclose(plugin);
    use_plugin("./odd.so", "odd");
    for (int round = 0; round < 400; round++) {
        for (int call = 0; call < 100; call++) later();
        funtrace_free_snapshot(funtrace_pause_and_get_snapshot_starting_at_time(since));
        usleep(1000);
    }
    funtrace_write_snapshot("first.raw", snapshot);
    funtrace_write_snapshot("held.raw", snapshot);
    funtrace_free_snapshot(snapshot);
    return 0;
}
