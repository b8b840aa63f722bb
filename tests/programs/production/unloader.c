// Obeys one letter at a time, and answers each with a line: load the plugin, work in it, unload it,
// unload it unobserved, and check the memory that took its place.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

// This covers the start of the plugin's code.
#define HOLE_SIZE 8192

static void *plugin;
static long (*hot_plugin)(long);
static unsigned char *hole;

static void unload(int (*close)(void *)) {
    Dl_info info;
    dladdr(hot_plugin, &info);
    close(plugin);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    hole = mmap(info.dli_fbase, HOLE_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static const char *check_hole(void) {
    if (hole == MAP_FAILED) return "still loaded";
    for (int i = 0; i < HOLE_SIZE; i++)
        if (hole[i]) return "corrupt";
    munmap(hole, HOLE_SIZE);
    return "ok";
}

int main(void) {
    // Lets funtrace write to this process where Yama allows that only to its ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    for (int letter; (letter = getchar()) != EOF;) {
        if (letter == 'l') hot_plugin = dlsym(plugin = dlopen("./plugin.so", RTLD_NOW), "hot_plugin");
        if (letter == 'w') hot_plugin(0);
        if (letter == 'u') unload(dlclose);
        if (letter == 'U') unload(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlclose"));
        puts(letter == 'c' ? check_hole() : "ok");
    }
    return 0;
}
