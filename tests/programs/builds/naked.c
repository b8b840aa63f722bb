#include <stdio.h>

__attribute__((naked, noinline)) long add(long a, long b) { __asm__("lea (%rdi,%rsi), %rax; ret"); }

int main(void) {
    printf("%ld\n", add(2, 3));
    return 0;
}
