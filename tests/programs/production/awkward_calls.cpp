// Makes 10,000 calls to `serve` in the way that its argument names. The 7,000th is slow.
#include <csetjmp>
#include <cstring>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

#define TRACED extern "C" __attribute__((noinline))

static const char *way;
static volatile long state;
static int calls;
static jmp_buf landing;
static ucontext_t scheduler, fibers[2];
static int current;

static bool is(const char *name) { return strcmp(way, name) == 0; }

TRACED void slow_part() { usleep(300000); state++; }
TRACED void never_called() { state++; }

TRACED void serve(int depth) {
    if (depth == 0 && ++calls == 7000) slow_part();
    if (is("recursion") && depth < 3) serve(depth + 1);
    if (is("exceptions") && calls % 10 == 0) throw calls;
    if (is("jumps") && calls % 10 == 0) longjmp(landing, 1);
    if (is("fibers") && calls > 3000 && calls < 6000) swapcontext(&fibers[current], &scheduler);
    state++;
}

TRACED void serve_many(int count) {
    for (volatile int i = 0; i < count; i = i + 1) {
        try {
            if (setjmp(landing) == 0) serve(0);
        } catch (int) {
        }
    }
}

static int fibers_done;
TRACED void fiber() { serve_many(5000); fibers_done |= 1 << current; }

int main(int, char **argv) {
    way = argv[1];
    if (is("threads")) {
        for (int i = 0; i < 500; i++) std::thread(serve_many, 20).join();
    } else if (is("fibers")) {
        static char stacks[2][1 << 16];
        for (int i = 0; i < 2; i++) {
            getcontext(&fibers[i]);
            fibers[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
            fibers[i].uc_link = &scheduler;
            makecontext(&fibers[i], fiber, 0);
        }
        for (; fibers_done != 3; current ^= 1)
            if (!(fibers_done >> current & 1)) swapcontext(&scheduler, &fibers[current]);
    } else {
        serve_many(10000);
    }
}
