# For libfuntrace.so alone: what a tool needs in order to use it in a running process.
.include "entries.s"

# The thread that the tool has borrowed may have little stack left.
FUNCTION funtrace_begin_on_own_stack
    SAVE rbp
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    lea rsp, [rip + .Lstack_end]
    call funtrace_begin_visit
    leave
    .cfi_def_cfa rsp, 8
    ret
END funtrace_begin_on_own_stack

FUNCTION funtrace_return_zero
    xor eax, eax
    ret
END funtrace_return_zero

.bss
.p2align 4
    .zero 65536
.Lstack_end:

# A `VisitorEntries` of format/src/patch.rs.
.section .data.rel.ro, "aw"
.p2align 3
.globl funtrace_visitor
funtrace_visitor:
    .quad funtrace_begin_on_own_stack, funtrace_visitor_enter, funtrace_visitor_return
    .quad funtrace_return_zero
