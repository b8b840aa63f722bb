// Takes a snapshot of one slow call, while another thread makes many short ones.
#include <funtrace.h>
#include <pthread.h>
#include <unistd.h>

static volatile int ticks;

__attribute__((noipa)) void tick(void) { ticks++; }

__attribute__((noipa)) void answer(void) {
    usleep(400000);
    ticks++;
}

static void *background(void *unused) {
    for (;;) {
        tick();
        usleep(200);
    }
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, background, NULL);
    while (ticks == 0) usleep(1000);
    uint64_t start = funtrace_time();
    answer();
    funtrace_write_snapshot("slow.raw", funtrace_pause_and_get_snapshot_starting_at_time(start));
    return 0;
}
