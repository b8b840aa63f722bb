// Calls into the library that it is linked with, and into each plugin that its arguments name. A
// forked worker then calls the library too.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))

int in_library(int);

static volatile int total;

TRACED static void use_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    total += ((int (*)(int))dlsym(plugin, "in_plugin"))(total);
    dlclose(plugin);
    total++;
}

TRACED static void work_in_child(void) { total += in_library(2); }

int main(int count, char **paths) {
    total += in_library(1);
    for (int i = 1; i < count; i++) use_plugin(paths[i]);
    if (fork() == 0) {
        work_in_child();
        _exit(0);
    }
    wait(NULL);
    printf("%d %s\n", total, dlerror() ? "error" : "ok");
    return 0;
}
