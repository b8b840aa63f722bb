// `odd` has no `ret`, and runs on into the next function.
__asm__(
    ".text\n"
    ".type odd, @function\n"
    "odd: .cfi_startproc\n"
    "    lea 1(%rdi), %edi\n"
    "    lea 1(%rdi), %edi\n"
    ".cfi_endproc\n"
    ".size odd, . - odd\n"
    ".type next, @function\n"
    "next: .cfi_startproc\n"
    "    lea 1(%rdi), %eax\n"
    "    lea 1(%rax), %eax\n"
    "    ret\n"
    ".cfi_endproc\n"
    ".size next, . - next\n");

int odd(int);

int main(int count, char **arguments) { return odd(count) != 5; }
