// Two plugins take turns at one address, with snapshots in between, and both are gone at the end.
//@ group exact
//@ configs gcc-pg gcc-finstrument clang-finstrument gcc-patch clang-patch
//@ plugin parts/plugin_red.c parts/plugin_tan.c
//@ thread main
//@   main
//@     cycle x4
//@       red_entry
//@         red_step x2
//@       tan_entry
//@         tan_step x2
#include "case.h"

#include <dlfcn.h>

UNTRACED void use_plugin(const char *path, const char *symbol, int takes_snapshot) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin != NULL);
    ((void (*)(void))dlsym(plugin, symbol))();
    if (takes_snapshot) snapshot();
    CHECK(dlclose(plugin) == 0);
}

TRACED void cycle(int number) {
    use_plugin("./plugin_red.so", "red_entry", number & 1);
    use_plugin("./plugin_tan.so", "tan_entry", number & 2);
    WORK();
}

int main(void) {
    for (int number = 0; number < 4; number++) cycle(number);
    snapshot();
    return 0;
}
