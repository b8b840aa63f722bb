# The hooks that the stubs of patched functions call. format/src/patch.rs has the calling sequence.
#
# They also keep the flags, since code that we did not compile may pass results in them. That takes
# lahf and seto, because popf costs as much as the rest of a hook.

.macro LEAVE_PATCHED_HOOK
    RESTORE rax
    add al, 127                                     # It overflows if `seto` found the flag set.
    sahf
    RESTORE rax
    ret
.endm

.macro PATCHED_HOOK name, kind, find_ring
    .text
    .p2align 6
    FUNCTION \name
    SAVE rax
    lahf
    seto al
    SAVE rax
    mov rax, qword ptr [rsp + 8]
    cmp byte ptr [rsp + 31], {TRACED}               # The top byte of the word that the stub pushed.
    jne 8f
    cmp byte ptr [rip + {recording}], 0
    jle 9f
    RECORD \kind<<{KIND_SHIFT}, "[rsp + 64]", lea, "[rsp + 72 + 128]", leave=LEAVE_PATCHED_HOOK, find_ring=\find_ring
    .cfi_def_cfa_offset 24
8:  cmp byte ptr [rsp + 31], {OFF}
    je 9f
    SAVE rdx, rcx, rsi, rdi                         # A `HookFrame`.
    mov rdi, rsp
    mov esi, \kind
    call funtrace_untraced_hook
    RESTORE rdi, rsi, rcx, rdx
9:  LEAVE_PATCHED_HOOK
    END \name
.endm

PATCHED_HOOK funtrace_patched_enter, {ENTER}, RING_FROM_TLS
PATCHED_HOOK funtrace_patched_return, {RETURN}, RING_FROM_TLS

SLOW_PATH funtrace_untraced_hook, funtrace_own_on_untraced_hook
