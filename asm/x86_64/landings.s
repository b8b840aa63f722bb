# Detours for the transfers that glibc makes without a call that we could observe. They are set up in
# runtime/src/arch/x86_64/calls.rs.

# A `pthread_cleanup_push` handler is about to run. rbx points at the address and the rbx to restore.
FUNCTION funtrace_cleanup_landing
    .cfi_undefined rip
    mov rdi, qword ptr [rbx]
    mov rsi, rsp
    call funtrace_own_on_cleanup_landing
    mov rdx, qword ptr [rbx]
    mov rbx, qword ptr [rbx + 8]
    mov eax, 1                                      # What `sigsetjmp` returns.
    jmp rdx
END funtrace_cleanup_landing

# A fiber's function has returned. rbx points at its `uc_link`.
FUNCTION funtrace_fiber_start
    .cfi_undefined rip
    nop                                             # Unwinders look up the byte before a return address.
    .globl funtrace_fiber_end
    .hidden funtrace_fiber_end
funtrace_fiber_end:
    mov rdi, qword ptr [rbx]
    mov rsi, rsp
    call funtrace_own_on_fiber_end
    jmp rax
END funtrace_fiber_start
