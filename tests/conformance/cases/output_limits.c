// A full disk and a file size limit each cost one line, and leave the earlier snapshots whole.
//@ group survive
//@ compiled because under `run` the program writes no file
//@ stderr funtrace: cannot write /dev/full: no space left on device
//@ stderr funtrace: cannot write */funtrace.raw: file size limit reached
//@ trace funtrace.raw 0
//@ count leaf 1
//@ trace funtrace.raw 1
//@ count leaf 3
#include "case.h"

#include <sys/resource.h>

TRACED void leaf(void) { WORK(); }

int main(void) {
    leaf();
    errno = EDOM;
    save("/dev/full", funtrace_pause_and_get_snapshot());
    snapshot();
    CHECK(errno == EDOM);

    struct stat file;
    struct rlimit old;
    CHECK(stat("funtrace.raw", &file) == 0 && getrlimit(RLIMIT_FSIZE, &old) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){file.st_size + 100, old.rlim_max}) == 0);
    leaf();
    snapshot();
    CHECK(setrlimit(RLIMIT_FSIZE, &old) == 0);
    leaf();
    snapshot();
    return 0;
}
