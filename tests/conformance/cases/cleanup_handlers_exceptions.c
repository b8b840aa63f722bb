// With -fexceptions the unwinder runs pthread_cleanup_push handlers, as it does destructors.
//@ flags -fexceptions
//@ group exact
//@ except gcc-patch because pusher has no room for a jump at its exits
//@ env FUNTRACE_GC_MAX_AGE_MS=60000
//@ thread worker x2
//@   worker
//@     pusher
//@       pusher
//@         middle
//@           stop
//@         roomy_handler
//@           leaf
//@       roomy_handler
//@         leaf
//@     leaf_handler
//@   key_destructor
//@ note middle unwound
//@ note pusher unwound
#include "cleanup_handlers.c"
