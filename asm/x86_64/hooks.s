# The hooks. They keep every register but the flags, because gcc assumes so. The slot is described
# in format/src/slot.rs.

# Puts the thread's ring in rcx. Another such macro may also change rax, rdx and rsi.
.macro RING_FROM_TLS
    mov rcx, qword ptr [rip + funtrace_thread@gottpoff]
    mov rcx, qword ptr fs:[rcx]
.endm

# The part of RECORD that fills a slot, or else goes to its slow path. It takes the ring in rcx, the
# stack pointer in rdi and its window in rsi, and leaves the slot in rsi and rax.
.macro STORE_EVENT kind, address
    mov rax, qword ptr [rcx + {HEAD}]
    cmp rax, qword ptr [rcx + {LIMIT}]
    jae 4f
    rdtsc
    cmp edx, dword ptr [rcx + {DEADLINE}]
    jae 4f

    shr rdi, {STACK_SHIFT}
    shl rdi, 32
    or rax, rdi                                     # The slot's `rest`.
    and edx, (1 << {TSC_HIGH_BITS}) - 1
    lea esi, [rsi + rdx * {LAPS}]                   # LLVM drops an index whose scale is an expression.
    or esi, \kind
    mov rdx, \address
    shl rdx, {ADDRESS_SHIFT}
    or rsi, rdx                                     # Its `tag`, without the lap.

    mov edi, 1
    xadd qword ptr [rcx + {HEAD}], rdi              # One instruction, so no signal comes between.
    mov rdx, rdi
    imul rdx, qword ptr [rcx + {LAP_SCALE}]
    shr rdx, 64 - {LAP_BITS}
    or rsi, rdx
    and rdi, qword ptr [rcx + {MASK}]
    add rdi, rdi
    mov qword ptr [rcx + rdi * 8 + {SLOTS} + 8], rax
    mov qword ptr [rcx + rdi * 8 + {SLOTS}], rsi
    prefetcht0 [rcx + rdi * 8 + {SLOTS} + 256]      # A server logs too slowly for the CPU to foresee it.
.endm

# Logs an event and returns. The operands are read with five registers saved, so there
# [rsp + 40] is the return address and [rsp] the first argument.
.macro RECORD kind, address, load_stack, stack, is_hook=1, leave=ret, find_ring=RING_FROM_TLS
    SAVE rax, rdx, rcx, rsi, rdi
1:  \load_stack rdi, \stack
    \find_ring
    test rcx, rcx
    jle 3f                                          # No ring yet, or an ignored thread.

    mov rax, rdi
    shr rax, {LOG_WINDOW_SIZE}
    and eax, {ALL_WINDOWS} - 1
    lea rsi, [rip + {window_numbers}]
    movzx esi, byte ptr [rsi + rax]
    shl esi, {WINDOW_SHIFT}
    jz 4f                                           # A new window, or a new process: fork wipes them.

    mov rdx, qword ptr [rip + {following}]
    cmp qword ptr [rdx + {FOLLOWER}], 0
    jne 5f
6:  STORE_EVENT "\kind", "\address"

2:  .cfi_remember_state
    RESTORE rdi, rsi, rcx, rdx, rax
    \leave
    .cfi_restore_state

3:  js 2b
4:  call funtrace_slow_path
    test al, al
    jnz 1b
    jmp 2b

    # The filter is seldom in the cache. It is read before the clock, so that the two waits overlap.
5:  .ifeq \is_hook
    cmp qword ptr \kind, {RETURN_IN_FRAME} << {KIND_SHIFT}
    ja 7f                                           # A mark, which may end a followed call.
    .endif
    cmp qword ptr [rdx + {RANGE_COUNT}], 0
    je 6b
    mov rax, \address
    shr rax, {LOG_FILTER_BLOCK}
    and eax, {FILTER_BYTES} - 1
    cmp byte ptr [rdx + rax + {FILTER}], 0
    je 6b
7:  STORE_EVENT "\kind", "\address"
    \load_stack rdi, \stack
    mov rdx, rax
    call funtrace_follow
    jmp 2b
.endm

# `recording` is 1, 0 while tracing is off, or -1 in a copy that leaves the work to another.
.macro HOOK name, kind, address
    .text
    .p2align 6
    FUNCTION \name, protected
    .globl funtrace_own_\name
    .hidden funtrace_own_\name
funtrace_own_\name:
    cmp byte ptr [rip + {recording}], 0
    jle 8f
    RECORD \kind<<{KIND_SHIFT}, "\address", lea, "[rsp + 48]"
    .cfi_def_cfa_offset 8
8:  jl 9f
    ret
9:  jmp qword ptr [rip + funtrace_entry.\name]
    END \name
.endm

HOOK __fentry__, {ENTER}, "[rsp + 40]"
HOOK __return__, {RETURN}, "[rsp + 40]"
HOOK __cyg_profile_func_enter, {ENTER_IN_FRAME}, "[rsp]"
HOOK __cyg_profile_func_exit, {RETURN_IN_FRAME}, "[rsp]"

# void funtrace_record(address, stack, shifted_kind)
FUNCTION funtrace_record
    RECORD "[rsp + 24]", "[rsp]", mov, "[rsp + 8]", is_hook=0
END funtrace_record

# Calls `target` with the argument in rdi, and keeps what RECORD did not save. The runtime is
# built for plain x86-64 and calls none of libc's string functions, so it leaves the wider vector
# registers alone. The 512 bytes of fxsave are then enough, where xsave could overflow a signal stack.
.macro SLOW_PATH name, target
    FUNCTION \name
    SAVE r8, r9, r10, r11, rbp
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 512
    and rsp, -16
    fxsave64 [rsp]
    call \target
    fxrstor64 [rsp]
    mov rsp, rbp
    .cfi_def_cfa_register rsp
    RESTORE rbp
    .cfi_restore rbp
    RESTORE r11, r10, r9, r8
    ret
    END \name
.endm

SLOW_PATH funtrace_slow_path, funtrace_own_make_room

# Calls `follow` with the stack pointer in rdi, the slot in rsi and rdx, and the ring in rcx. This runs
# twice in each call to a followed function, so it saves the vector registers by hand, which is
# several times quicker than fxsave. `follow` leaves the floating-point state alone.
.macro EACH_XMM instruction
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    .ifc \instruction, save
    movaps [rsp + 16 * \number], xmm\number
    .else
    movaps xmm\number, [rsp + 16 * \number]
    .endif
    .endr
.endm

FUNCTION funtrace_follow
    SAVE r8, r9, r10, r11, rbp
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, r15, r14, r13, r12, rbx          # With the others, they are a `HookRegisters`.
    push \register
    .endr
    mov r9, rsp
    sub rsp, 256
    and rsp, -16
    EACH_XMM save
    mov r8, qword ptr [rip + {following}]
    call funtrace_own_follow
    EACH_XMM restore
    mov rsp, rbp
    .cfi_def_cfa_register rsp
    RESTORE rbp
    .cfi_restore rbp
    RESTORE r11, r10, r9, r8
    ret
END funtrace_follow

# Stable Rust has no initial-exec thread-local storage.
.section .tbss, "awT", @nobits
.p2align 3
.globl funtrace_thread
.hidden funtrace_thread
.type funtrace_thread, @object
funtrace_thread:
    .zero {THREAD_SIZE}
.size funtrace_thread, {THREAD_SIZE}
.text
