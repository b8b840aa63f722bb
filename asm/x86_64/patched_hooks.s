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

.macro PATCHED_HOOK name, kind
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
    RECORD \kind<<{KIND_SHIFT}, "[rsp + 64]", lea, "[rsp + 72 + 128]", leave=LEAVE_PATCHED_HOOK
    .cfi_def_cfa_offset 24
8:  cmp byte ptr [rsp + 31], {CULLED}
    jne 9f
    SAVE rdx, rcx, rsi, rdi
    mov rdi, qword ptr [rsp + 48]
    call funtrace_switch_off
    RESTORE rdi, rsi, rcx, rdx
9:  LEAVE_PATCHED_HOOK
    END \name
.endm

PATCHED_HOOK funtrace_patched_enter, {ENTER}
PATCHED_HOOK funtrace_patched_return, {RETURN}

SLOW_PATH funtrace_switch_off, funtrace_own_switch_off
