// A longjmp lands in the level of a recursion that called setjmp, even when the next call has a
// bigger frame than those that died.
//@ group exact
//@ except clang-patch because main has no room for a jump at its exit
//@ thread main
//@   main
//@     level x2
//@       level
//@         level
//@           level
//@         roomy
//@           leaf
//@       leaf
//@ note level/level/level jumped over
//@ note main/level/level none
#include "case.h"

#include <setjmp.h>

static jmp_buf target;

TRACED void leaf(void) { WORK(); }

TRACED void roomy(void) {
    volatile char room[100000];
    room[0] = 1;
    leaf();
    WORK();
}

TRACED void level(int depth) {
    WORK();
    if (depth == 3) longjmp(target, 1);
    if (depth != 1) {
        level(depth + 1);
        leaf();
    } else if (setjmp(target) == 0) {
        level(depth + 1);
    } else {
        roomy();
    }
    WORK();
}

int main(void) {
    level(0);
    level(0);
    snapshot();
    return 0;
}
