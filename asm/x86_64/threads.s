# The start routine of threads made by pthread_create. It is written here because pthread_exit and
# cancellation unwind through it; its personality routine is how the runtime learns of that.
FUNCTION funtrace_thread_start
    .cfi_personality 0x1b, funtrace_own_on_thread_unwound
    SAVE rax
    call funtrace_own_begin_thread                  # Returns the routine and its argument.
    mov rdi, rdx
    call rax
    RESTORE rcx
    ret
END funtrace_thread_start

# long funtrace_spawn(stack, stack_size, void (*work)(void *), void *argument, thread_pointer)
# Starts a thread that glibc does not know of, which unmaps its own stack when the work is done.
FUNCTION funtrace_spawn
    lea rax, [rdi + rsi - 32]
    mov qword ptr [rax], rdi
    mov qword ptr [rax + 8], rsi
    mov qword ptr [rax + 16], rdx
    mov qword ptr [rax + 24], rcx
    mov rsi, rax
    mov edi, {CLONE_FLAGS}
    xor edx, edx
    xor r10d, r10d
    mov eax, {SYS_CLONE}
    syscall
    test rax, rax
    jz 1f
    ret
1:  .cfi_undefined rip
    mov rdi, qword ptr [rsp + 24]
    call qword ptr [rsp + 16]
    pop rdi
    pop rsi
    mov eax, {SYS_MUNMAP}
    syscall
    xor edi, edi
    mov eax, {SYS_EXIT}
    UNCHECKED_SYSCALL                               # The gate needs a stack, so the caller has checked.
END funtrace_spawn
