// A program that execs keeps its file, and each descendant has its own, even one reached through an
// untraced shell or after its parent has left the folder.
//@ group survive
//@ compiled because under `run` the program writes no file
//@ stderr
//@ trace funtrace.raw
//@ only before_exec after_exec
//@ order before_exec after_exec
//@ trace funtrace.*.raw
//@ thread main
//@   descendant_work
#include "case.h"

#include <glob.h>

TRACED void before_exec(void) { WORK(); }
TRACED void after_exec(void) { WORK(); }
TRACED void descendant_work(void) { WORK(); }

UNTRACED int descend(void) {
    descendant_work();
    snapshot();
    return 0;
}

UNTRACED int main(int count, char **arguments) {
    if (count == 1) {
        before_exec();
        snapshot();
        execl("./prog", "prog", "same", NULL);
    }
    if (strcmp(arguments[1], "child") == 0) return descend();
    after_exec();
    CHECK(system("./prog child; true") == 0);
    pid_t child = _Fork();
    if (child == 0) _exit(chdir("/") || descend());
    await_child(child, 0);
    snapshot();
    glob_t files;
    CHECK(glob("funtrace.*.raw", 0, NULL, &files) == 0 && files.gl_pathc == 2);
    return 0;
}
