// A daemon with no descriptor left to open, and a data file as number 2, still answers the signal.
//@ group survive
//@ compiled because under `run` the program writes no file
//@ trace funtrace.*.raw
//@ thread main
//@   serve
#include "case.h"

#include <fcntl.h>
#include <sys/resource.h>

TRACED void serve(void) { WORK(); }

UNTRACED int main(void) {
    pid_t child = fork();
    if (child == 0) {
        CHECK(setsid() > 0 && close_range(0, ~0u, 0) == 0);
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}) == 0);
        while (open("data", O_RDWR | O_CREAT, 0600) >= 0) {}
        serve();
        save("no/such/folder", funtrace_pause_and_get_snapshot());
        raise(SIGTRAP);
        exit(0);
    }
    await_child(child, 0);
    struct stat data;
    CHECK(stat("data", &data) == 0 && data.st_size == 0);
    return 0;
}
