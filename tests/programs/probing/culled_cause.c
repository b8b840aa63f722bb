// Serves requests all the time. A byte on stdin makes one of them sleep in a function that is hot
// enough to be culled: `l` in `look_up`, which is called once a request, and `m` in `mix`, which is
// called hundreds of times.
#include "server.h"

#include <poll.h>

static char command;

#define WORK(rounds) \
    for (unsigned long state = 1, round = 0; round < (rounds); round++) { \
        state = state * 0x9e3779b97f4a7c15 + round; \
        __asm__ volatile("" : "+r"(state)); \
    }

#define SLEEPS_ON(name, letter) \
    TRACED void name(void) { \
        if (command == (letter)) command = 0, sleep_ms(DELAY_MS); \
        NO_TAIL_CALL(); \
    }

SLEEPS_ON(look_up, 'l')
SLEEPS_ON(mix, 'm')

// It is longer than `look_up`, and too hot to stay. So culling does not stop before `look_up`.
TRACED void step(void) { WORK(1500); }

TRACED void respond(void) {
    for (int round = 0; round < 200; round++) mix();
    look_up();
    for (int round = 0; round < 10; round++) step();
    NO_TAIL_CALL();
}

int main(void) {
    printf("%d\n", getpid());
    for (;;) {
        fflush(stdout);
        // Culling is over within this time.
        FOR_CPU_MS(300) for (int request = 0; request < 100; request++) serve(respond);
        if (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0) continue;
        if (read(STDIN_FILENO, &command, 1) != 1) return 0;
        serve(respond);
        puts("done");
    }
}
