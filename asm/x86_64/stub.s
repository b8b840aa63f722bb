# What a module links in place of the runtime: hooks and an API that do nothing until a constructor
# has found a runtime in the process. With LOAD, it loads libfuntrace.so if there is none.
# With BARE there is no constructor, for a program that has no libc.
#
# glibc exports empty hooks with the same names. A hidden stub always wins over them, and needs no
# PLT, which would clobber registers. Stubs use no thread-local storage, because a plugin can have
# only a little of the initial-exec kind that the hooks need.
.include "entries.s"
.include "sleds.s"

.macro INERT_ENTRY class, name, inert=nothing
    ENTRY \name, .Linert_\inert
.endm

.macro STUB class, name, inert
    .ifnc \class, internal
    FORWARDER \name, hidden
    .endif
.endm

.data
TABLE_MARK NOTE_STUB
.Lentries:
FUNTRACE_ENTRIES INERT_ENTRY
.Lentries_end:

FUNTRACE_ENTRIES STUB

NOTE NOTE_STUB, 24
    .quad .Lentries - .
    .quad (.Lentries_end - .Lentries) / 8
    .ifdef LOAD
    .quad 1
    .else
    .quad 0
    .endif

.text
.Linert_null:
    xor eax, eax
.Linert_nothing:
    ret

# Without a runtime to measure the TSC's rate, the clock counts nanoseconds.
.Linert_rate:
    mov eax, 1000000000
    ret

.Linert_time:
    sub rsp, 24
    mov edi, 1                                      # CLOCK_MONOTONIC
    mov rsi, rsp
    mov eax, 228                                    # clock_gettime
    syscall
    imul rax, qword ptr [rsp], 1000000000
    add rax, qword ptr [rsp + 8]
    add rsp, 24
    ret

.ifndef BARE
.section .rodata
.Lattach:
    .asciz "funtrace_attach"
.Llibrary:
    .asciz "libfuntrace.so"
.Lmissing:
    .ascii "funtrace: libfuntrace.so is not on the library path, so a library goes untraced\n"
.Lmissing_end:

.macro FIND_ATTACH
    lea rsi, [rip + .Lattach]
    call qword ptr [rip + dlsym@GOTPCREL]
    test rax, rax
    jnz 2f
.endm

FUNCTION funtrace_stub
    SAVE rax
    xor edi, edi                                    # RTLD_DEFAULT
    FIND_ATTACH
    .ifdef LOAD
    lea rdi, [rip + .Llibrary]
    mov esi, 2                                      # RTLD_NOW
    call qword ptr [rip + dlopen@GOTPCREL]
    mov rdi, rax
    FIND_ATTACH
    mov edi, 2
    lea rsi, [rip + .Lmissing]
    mov edx, .Lmissing_end - .Lmissing
    call qword ptr [rip + write@GOTPCREL]
    .endif
    call qword ptr [rip + dlerror@GOTPCREL]         # The program must not see our error.
    jmp 3f
2:  lea rdi, [rip + .Lentries]
    mov esi, (.Lentries_end - .Lentries) / 8
    call rax
3:  RESTORE rax
    ret
END funtrace_stub

.section .init_array.00000, "aw", @init_array
.p2align 3
    .quad funtrace_stub

REPORT_UNLOADING
PATCH_SLEDS_ON_LOAD __fentry__, __return__
.endif
