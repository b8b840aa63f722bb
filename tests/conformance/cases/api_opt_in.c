// Where threads get no ring by default, one that asks for a ring is traced, unless tracing is disabled.
//@ group core
//@ configs gcc-pg gcc-finstrument clang-finstrument
//@ env FUNTRACE_LOG_BUF_SIZE=0 FUNTRACE_GC_MAX_AGE_MS=60000
//@ threads 2
//@ thread main
//@   wanted
//@ thread late
//@   wanted
#include "case.h"

TRACED void wanted(void) { WORK(); }
TRACED void unwanted(void) { WORK(); }

UNTRACED void *worker(void *name) {
    unwanted();
    if (name) {
        name_thread(name);
        funtrace_set_thread_log_buf_size(12);
        wanted();
    }
    return NULL;
}

UNTRACED int main(void) {
    unwanted();
    funtrace_disable_tracing();
    funtrace_set_thread_log_buf_size(16);
    unwanted();
    funtrace_enable_tracing();
    wanted();
    join(spawn(worker, NULL));
    join(spawn(worker, "late"));
    snapshot();
    return 0;
}
