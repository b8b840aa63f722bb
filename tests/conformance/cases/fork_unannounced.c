// Children of _Fork and of a raw clone, which run no atfork handlers, leave the parent's shared ring
// alone and are traced on the same timeline. So are a grandchild and what a child execs.
//@ group crash
//@ compiled because patching would trace the shell too
//@ supervised
//@ threads 5
//@ count parent_work 2
//@ count child_work 2
//@ count /child_work/leaf 2
//@ count /grandchild_work/leaf 1
//@ count /exec_work/leaf 1
//@ order child_work grandchild_work
//@ order grandchild_work exec_work
#include "case.h"

#include <sys/syscall.h>

TRACED void leaf(void) { WORK(); }
TRACED void parent_work(void) { leaf(); WORK(); }
TRACED void child_work(void) { leaf(); WORK(); }
TRACED void grandchild_work(void) { leaf(); WORK(); }
TRACED void exec_work(void) { leaf(); WORK(); }

UNTRACED int main(int count, char **arguments) {
    if (count > 1) return exec_work(), 0;
    parent_work();
    for (int raw = 0; raw < 2; raw++) {
        pid_t child = raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : _Fork();
        if (child == 0) {
            child_work();
            if (raw && (child = fork()) == 0) grandchild_work();
            else if (raw) await_child(child, 0);
            _exit(0);
        }
        await_child(child, 0);
    }
    CHECK(system("./prog again") == 0);
    parent_work();
    return 0;
}
