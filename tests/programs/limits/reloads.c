// Usage: reloads COUNT. Loads two plugins in turn, as a rule at the same address.
#include <dlfcn.h>
#include <funtrace.h>
#include <stdlib.h>

#ifdef PLUGIN
static volatile int sink;
__attribute__((noinline)) void PLUGIN(void) { sink++; }
#else
NOFUNTRACE int main(int argc, char **argv) {
    for (int number = 0; number < atoi(argv[1]); number++) {
        void *plugin = dlopen(number % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        ((void (*)(void))dlsym(plugin, number % 2 ? "odd" : "even"))();
        dlclose(plugin);
    }
    if (getenv("SNAPSHOT")) funtrace_pause_and_write_current_snapshot();
    return 0;
}
#endif
