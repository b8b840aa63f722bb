// Prints its pid. Then, until its input ends, serves requests of which some are slow: on a lasting
// thread, on brief threads, in forked children, and in a plugin that is loaded afresh each time.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))

static volatile long state;

TRACED void parse(void) { state++; }
TRACED void read_disk(void) { usleep(6000); state++; }
TRACED void take_lock(void) { usleep(8000); state++; }

TRACED void serve(long id) {
    for (int i = 0; i < 20; i++) parse();
    if (id % 700 == 0) read_disk();
    if (id % 1100 == 0) take_lock();
    state++;
}

TRACED void *serve_some(void *first) {
    for (long id = (long)first; id < (long)first + 50; id++) serve(id);
    return NULL;
}

TRACED void *churn(void *unused) {
    for (long id = 0;; id += 150, usleep(20000)) {
        serve_some((void *)id);
        pthread_t thread;
        pthread_create(&thread, NULL, serve_some, (void *)(id + 50));
        pthread_join(thread, NULL);
        if (id % 750 != 0) continue;
        if (fork() == 0) {
            serve_some((void *)(id + 100));
            _exit(0);
        }
        wait(NULL);
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        ((long (*)(long))dlsym(plugin, "slow_plugin"))(id % 3000 == 0 ? 7 : 0);
        dlclose(plugin);
    }
    return unused;
}

int main(void) {
    printf("%d\n", getpid());
    fflush(stdout);
    pthread_create(&(pthread_t){0}, NULL, churn, NULL);
    while (getchar() != EOF) {}
    _exit(0);
}
