// Reaches the executable's runtime in each way that a plugin can: by its hooks, by the wrappers of
// pthread_create and longjmp, and by the API.
#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))

void funtrace_pause_and_write_current_snapshot(void);

static jmp_buf landing;
static volatile int sink;

TRACED void plugin_jump(void) { longjmp(landing, 1); }
TRACED void plugin_leaf(void) { sink++; }
TRACED void plugin_nap(void) { usleep(50000); sink++; }

TRACED void *plugin_thread(void *unused) {
    plugin_nap();
    return unused;
}

TRACED void plugin_main(void) {
    if (!setjmp(landing)) plugin_jump();
    plugin_leaf();
    pthread_t thread;
    pthread_create(&thread, NULL, plugin_thread, NULL);
    pthread_join(thread, NULL);
    funtrace_pause_and_write_current_snapshot();
    sink++;
}
