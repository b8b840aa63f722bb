// A vfork child borrows its parent's memory, but its calls are not the parent's.
//@ group exact
//@ except clang-patch because main has no room for a jump at its exit
//@ thread main
//@   main
//@     launch x2
//@       roomy
//@ stderr
#include "case.h"

TRACED void become_true(void) {
    WORK();
    execlp("true", "true", NULL);
    _exit(99);
}

TRACED void roomy(void) {
    volatile char room[4000];
    room[0] = 1;
    WORK();
}

TRACED void launch(void) {
    pid_t child = vfork();
    if (child == 0) become_true();
    await_child(child, 0);
    roomy();
    WORK();
}

int main(void) {
    launch();
    launch();
    snapshot();
    return 0;
}
