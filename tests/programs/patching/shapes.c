// Prints what the functions of shapes.s return. With an argument it calls them one instruction at a
// time, and checks at each that the unwinder finds the way back.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unwind.h>
#include <x86intrin.h>

enum { TRAP_FLAG = 0x100, ARGUMENTS = 4 };

typedef int Shape(int number, void *callee);
#define SHAPES(each)                                                                               \
    each(count_down) each(at_least_five) each(conditional_tail_call) each(indirect_tail_call)      \
    each(begins_with_call) each(begins_with_call_by_pointer) each(calls_register)                  \
    each(island_in_padding) each(island_in_code) each(switch_with_cold_case) each(reads_flags)
#define DECLARE(name) Shape name;
#define LIST(name) name,
SHAPES(DECLARE) DECLARE(increment)

static Shape *const shapes[] = {SHAPES(LIST)};
static volatile int steps;
int main(int count, char **arguments);

static _Unwind_Reason_Code look_for_main(struct _Unwind_Context *context, void *is_found) {
    *(int *)is_found |= _Unwind_GetRegionStart(context) == (_Unwind_Ptr)main;
    return _URC_NO_REASON;
}

static void on_step(int signal) {
    int is_found = 0;
    _Unwind_Backtrace(look_for_main, &is_found);
    if (!is_found) abort();
    steps++;
}

// A frame pointer keeps the unwind information true while the flags are on the stack.
__attribute__((noipa, optimize("no-omit-frame-pointer"))) static int call(Shape *shape, int number,
                                                                          int flag) {
    __writeeflags(__readeflags() | flag);
    int result = shape(number, increment);
    __writeeflags(__readeflags() & ~flag);
    return result;
}

int main(int count, char **arguments) {
    signal(SIGTRAP, on_step);
    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
        for (int number = 0; number < ARGUMENTS; number++) {
            printf("%d ", call(shapes[shape], 3 * number, count > 1 ? TRAP_FLAG : 0));
        }
    }
    fprintf(stderr, "%d steps\n", steps);
    return 0;
}
