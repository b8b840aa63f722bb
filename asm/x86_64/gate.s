# The gate that keeps the runtime from making a system call that a seccomp filter forbids.
#
# The runtime is compiled as one unit with this at its top. So the macro takes the place of every
# `syscall` instruction in it, even of those in other crates, and no call can go around the gate.

.macro UNCHECKED_SYSCALL
    .byte 0x0f, 0x05
.endm

# Like the instruction, it changes only rax, rcx and r11.
.macro syscall
    lea r11, [rip + 7f]
    jmp funtrace_gate
7:  UNCHECKED_SYSCALL
.endm

# Goes on to the instruction at r11, or past it with a result in rax.
FUNCTION funtrace_gate
    .cfi_def_cfa_offset 0
    .cfi_register rip, r11
    movzx ecx, byte ptr [rip + {is_filtered}]
    jrcxz 1f                                        # It leaves the flags alone.
    jmp 2f
1:  jmp r11

2:  lea rsp, [rsp - 128]                            # The caller may be using the red zone.
    .cfi_adjust_cfa_offset 128
    pushfq
    .cfi_adjust_cfa_offset 8
    add r11, 2
    SAVE r9, r8, r10, rdx, rsi, rdi, r11, rax, rbp  # A `Syscall`, after rbp.
    .cfi_rel_offset rip, 16
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 512
    and rsp, -16
    fxsave64 [rsp]
    lea rdi, [rbp + 8]
    call funtrace_own_intercept_syscall
    fxrstor64 [rsp]
    test al, al
    jnz 3f
    sub qword ptr [rbp + 16], 2
3:  mov rsp, rbp
    .cfi_def_cfa_register rsp
    RESTORE rbp, rax, r11, rdi, rsi, rdx, r10, r8, r9
    .cfi_restore rbp
    .cfi_register rip, r11
    popfq
    lea rsp, [rsp + 128]
    .cfi_def_cfa_offset 0
    jmp r11
END funtrace_gate
.hidden funtrace_own_intercept_syscall

# The filters that a thread has. The runtime's own threads have this word too.
.section .tbss, "awT", @nobits
.p2align 3
.globl funtrace_thread_filters
.hidden funtrace_thread_filters
.type funtrace_thread_filters, @object
funtrace_thread_filters:
    .zero 8
.size funtrace_thread_filters, 8
.text
