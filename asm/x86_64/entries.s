# The table of entry points, through which every module of a process reaches its one active runtime.
# Modules built by different releases meet here: add at the end, and change nothing.
#
# A `hook` is called by instrumented code, an `api` function is in funtrace.h, and an `internal` one
# is called by our own code. `inert` stands in for an entry in a process that has no runtime.
.macro FUNTRACE_ENTRIES each
    \each internal, start
    \each hook, __fentry__
    \each hook, __return__
    \each hook, __cyg_profile_func_enter
    \each hook, __cyg_profile_func_exit
    \each api, funtrace_pause_and_write_current_snapshot
    \each api, funtrace_pause_and_get_snapshot, inert=null
    \each api, funtrace_pause_and_get_snapshot_starting_at_time, inert=null
    \each api, funtrace_pause_and_get_snapshot_up_to_age, inert=null
    \each api, funtrace_write_snapshot
    \each api, funtrace_free_snapshot
    \each api, funtrace_time, inert=time
    \each api, funtrace_ticks_per_second, inert=rate
    \each api, funtrace_ignore_this_thread
    \each api, funtrace_set_thread_log_buf_size
    \each api, funtrace_disable_tracing
    \each api, funtrace_enable_tracing
    \each internal, on_exception_call
    \each internal, on_begin_catch
    \each internal, on_personality
    \each internal, on_longjmp
    \each internal, on_setcontext
    \each internal, on_swapcontext
    \each internal, on_pthread_create
    \each internal, on_thrd_create
    \each internal, on_register_cancel
    \each internal, on_vfork
    \each internal, on_pthread_setname
    \each internal, on_prctl
    \each internal, on_dlclose
    \each internal, patch_sleds
    \each internal, on_credentials
    \each internal, on_unshare
    \each internal, on_setns
    \each internal, on_syscall
    \each internal, on_sigaction
    \each internal, on_signal
    \each internal, on_unload
    \each internal, on_restriction
    \each internal, on_epoll
    \each internal, on_poll
    \each internal, on_select
    \each api, funtrace_note
    \each api, funtrace_note_number
    \each internal, patch_module
.endm

.macro FUNCTION name, visibility=hidden
    .text
    .p2align 4
    .globl \name
    .ifnc \visibility, default
    .\visibility \name
    .endif
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro SAVE registers:vararg
    .irp register, \registers
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
.endm

.macro RESTORE registers:vararg
    .irp register, \registers
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

# A word of the table, named `funtrace_entry.NAME`.
.macro ENTRY name, target
    .globl funtrace_entry.\name
    .hidden funtrace_entry.\name
funtrace_entry.\name:
    .quad \target
.endm

# A function that jumps through its word of the table.
.macro FORWARDER name, visibility
    FUNCTION \name, \visibility
    jmp qword ptr [rip + funtrace_entry.\name]
    END \name
.endm

# Goes right before a table, for `find_entry_table` in format/src/link.rs.
.macro TABLE_MARK note_kind
    .p2align 3
    .ascii "funtrace table"
    .short \note_kind
.endm

# A destructor that runs after the module's others. It clears the `on_unload` entry, which tells a
# tool to leave the module's code alone from now on, and then calls what was there.
.macro REPORT_UNLOADING
    FUNCTION funtrace_report_unloading
    lea rax, [rip + 2f]
    xchg rax, qword ptr [rip + funtrace_entry.on_unload]
    jmp rax
2:  ret
    END funtrace_report_unloading

    .section .fini_array.00000, "aw", @fini_array
    .p2align 3
    .quad funtrace_report_unloading
    .text
.endm

# The head of one of the notes of format/src/link.rs.
.macro NOTE kind, size
    .section .note.funtrace, "a", @note
    .p2align 2
    .long 9, \size, \kind
    .asciz "funtrace"
    .p2align 2
.endm
