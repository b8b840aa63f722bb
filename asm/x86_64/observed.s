# The library functions that the runtime observes, with their observer in runtime/src/exports.rs
# and the symbol versions that programs ask for. `each` is given those of the group that is defined.
.macro FUNTRACE_OBSERVED each
    .ifdef GROUP_LIBC
    \each pthread_create, on_pthread_create, GLIBC_2.2.5, GLIBC_2.34
    \each thrd_create, on_thrd_create, GLIBC_2.28, GLIBC_2.34
    \each __pthread_register_cancel, on_register_cancel, GLIBC_2.3.3, GLIBC_2.34
    \each vfork, on_vfork, GLIBC_2.2.5
    \each pthread_setname_np, on_pthread_setname, GLIBC_2.12, GLIBC_2.34
    \each prctl, on_prctl, GLIBC_2.2.5
    \each dlclose, on_dlclose, GLIBC_2.2.5, GLIBC_2.34
    \each longjmp, on_longjmp, GLIBC_2.2.5
    \each _longjmp, on_longjmp, GLIBC_2.2.5
    \each siglongjmp, on_longjmp, GLIBC_2.2.5
    \each __longjmp_chk, on_longjmp, GLIBC_2.11
    \each setcontext, on_setcontext, GLIBC_2.2.5
    \each swapcontext, on_swapcontext, GLIBC_2.2.5
    \each setuid, on_credentials, GLIBC_2.2.5
    \each seteuid, on_credentials, GLIBC_2.2.5
    \each setreuid, on_credentials, GLIBC_2.2.5
    \each setresuid, on_credentials, GLIBC_2.2.5
    \each setgid, on_credentials, GLIBC_2.2.5
    \each setegid, on_credentials, GLIBC_2.2.5
    \each setregid, on_credentials, GLIBC_2.2.5
    \each setresgid, on_credentials, GLIBC_2.2.5
    \each setgroups, on_credentials, GLIBC_2.2.5
    \each capset, on_restriction, GLIBC_2.2.5
    \each unshare, on_unshare, GLIBC_2.4
    \each setns, on_setns, GLIBC_2.14
    \each syscall, on_syscall, GLIBC_2.2.5
    \each sigaction, on_sigaction, GLIBC_2.2.5
    \each __sysv_signal, on_signal, GLIBC_2.2.5
    \each epoll_wait, on_epoll, GLIBC_2.3.2
    \each epoll_pwait, on_epoll, GLIBC_2.6
    \each ppoll, on_poll, GLIBC_2.4
    \each __poll_chk, on_poll, GLIBC_2.16
    \each __ppoll_chk, on_poll, GLIBC_2.16
    \each pselect, on_select, GLIBC_2.2.5
    .ifdef PRELOAD                                  # An older glibc lacks it, and must still link.
    \each epoll_pwait2, on_epoll, GLIBC_2.35
    .endif
    .endif
    # Programs also use these three names for things of their own. So each is a group, which is
    # linked only if nothing else has defined its name, and is never wrapped.
    .ifdef GROUP_SIGNAL
    \each signal, on_signal, GLIBC_2.2.5
    .endif
    .ifdef GROUP_POLL
    \each poll, on_poll, GLIBC_2.2.5
    .endif
    .ifdef GROUP_SELECT
    \each select, on_select, GLIBC_2.2.5
    .endif
    .ifdef GROUP_CXX
    \each __cxa_throw, on_exception_call, CXXABI_1.3
    \each __cxa_rethrow, on_exception_call, CXXABI_1.3
    \each __cxa_begin_catch, on_begin_catch, CXXABI_1.3
    \each __cxa_end_catch, on_exception_call, CXXABI_1.3
    \each __gxx_personality_v0, on_personality, CXXABI_1.3
    .endif
    .ifdef GROUP_C_CLEANUP
    \each __gcc_personality_v0, on_personality, GCC_3.3.1
    .endif
.endm

# A no-op that starts each function made by OBSERVE. Where one leads to another, only the last tells.
.set OBSERVER_MARK, 0x52544e4600841f0f

# The body of a stand-in for `name`: shows its observer a `Call`, then jumps to the real function, so
# that no frame of ours is left to unwind through. An observer that has made the call itself clears
# its address. The including file's macro REAL puts a function's real address in rax.
.macro OBSERVE name, observer
    .quad OBSERVER_MARK
    .ifc \name, syscall
    UNLESS_RELOCATED
    .endif
    SAVE rax, r9, r8, rcx, rdx, rsi, rdi
    REAL \name
    SAVE rax
    .ifc \observer, on_personality
    REAL _Unwind_GetCFA
    .endif
    SAVE rax
    mov rax, qword ptr [rsp + 8]
    movabs rcx, OBSERVER_MARK
    cmp qword ptr [rax], rcx
    je 1f
    mov rdi, rsp
    call qword ptr [rip + funtrace_entry.\observer]
1:  RESTORE r11, r11, rdi, rsi, rdx, rcx, r8, r9, rax
    test r11, r11
    jz 2f
    jmp r11
2:  ret
.endm
