// A function with a byte in it that is no instruction, as one of a later CPU would look to us.
volatile int sink;

// gcc's -finstrument-functions leaves this one's hooks on both sides of that byte.
static inline __attribute__((always_inline)) void inlined(void) {
    __asm__ volatile("jmp 1f; .byte 0x06; 1:");
}

__attribute__((noinline)) void odd(void) {
    inlined();
    sink++;
}

__attribute__((noinline)) void plain(void) { sink++; }

int main(void) {
    for (int round = 0; round < 3; round++) {
        odd();
        plain();
    }
    return 0;
}
