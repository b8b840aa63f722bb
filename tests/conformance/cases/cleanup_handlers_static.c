// Handlers from pthread_cleanup_push are reached the same way in a static program.
//@ flags -static
//@ group exact
//@ compiled because a static program cannot be patched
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
