/* Stays in `hang` while its callees overwrite the ring, and then has a snapshot taken. The first
 * argument says how:
 *   api      from a callee
 *   wait     from outside, while it sleeps
 *   spin     from outside, while it makes calls
 *   off      from a function that began while tracing was off
 *   turns    from outside, while two functions take turns at the same place on the stack */
#include <funtrace.h>
#include <string.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))

volatile int counter;
const char *mode;

CALLED void leaf(void) { counter++; }

NOFUNTRACE static inline int is(const char *wanted) { return strcmp(mode, wanted) == 0; }

/* Leaves return addresses where the frames of later calls will be. */
CALLED void stale(int depth) {
    if (depth > 0) stale(depth - 1);
    counter++;
}

CALLED void save(void) {
    funtrace_pause_and_write_current_snapshot();
    counter++;
}

CALLED void hang(void) {
    volatile char untouched[600];
    untouched[0] = 0;
    for (int i = 0; i < 20000; i++) leaf();
    if (is("api")) save();
    if (is("wait") || is("spin")) write(1, "\n", 1);
    if (is("wait")) pause();
    while (is("spin")) leaf();
    if (is("off")) funtrace_disable_tracing();
    counter += untouched[0];
}

CALLED NOFUNTRACE void untraced(void (*call)(void)) {
    call();
    counter++;
}

CALLED void outer(void) {
    untraced(hang);
    if (is("off")) untraced(save);
    counter++;
}

#define TURN(name)                                 \
    CALLED void in_##name(void) { counter += __LINE__; } \
    CALLED void name(void) {                       \
        for (int i = 0; i < 20000; i++) in_##name(); \
        counter++;                                 \
    }
TURN(first)
TURN(second)

int main(int count, char **arguments) {
    mode = arguments[count - 1];
    alarm(60);
    stale(100);
    for (int round = 0; is("turns"); round++) {
        first();
        second();
        if (round == 0) write(1, "\n", 1);
    }
    outer();
    return 0;
}
