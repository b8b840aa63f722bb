# Functions that each need another way of patching. All take a number in edi, and return one in eax.
.intel_syntax noprefix

.macro BEGIN name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro SAVE register
    push \register
    .cfi_adjust_cfa_offset 8
.endm

.macro RESTORE register
    pop \register
    .cfi_adjust_cfa_offset -8
.endm

.text
BEGIN increment
    lea eax, [rdi + 1]
    ret
END increment
    .fill 4, 1, 0x90

# Its entry is the target of a loop.
BEGIN count_down
    sub edi, 1
    jg count_down
    mov eax, edi
    add eax, 100
    ret
END count_down

# Its `ret` is one byte that a branch leads to, with nothing free after it.
BEGIN at_least_five
    mov eax, edi
    add eax, 0
    cmp edi, 5
    jge 1f
    mov eax, 5
1:  ret
END at_least_five

BEGIN conditional_tail_call
    test edi, edi
    jnz increment
    mov eax, 7
    ret
END conditional_tail_call

BEGIN indirect_tail_call
    mov edi, edi
    add edi, 0
    jmp qword ptr [rip + callee]
END indirect_tail_call

BEGIN begins_with_call
    SAVE rcx
    call increment
    add eax, 10
    RESTORE rcx
    ret
END begins_with_call

BEGIN begins_with_call_by_pointer
    SAVE rcx
    call qword ptr [rip + callee]
    add eax, 20
    RESTORE rcx
    ret
END begins_with_call_by_pointer

# Only its call can make room, at the entry.
BEGIN calls_register
    sub rsp, 8
    .cfi_adjust_cfa_offset 8
    call rsi
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    ret
END calls_register

# Its exit has two bytes, and there is padding for an island.
BEGIN island_in_padding
    SAVE rcx
    add edi, 1000
    jmp 1f
    .fill 5, 1, 0x90
1:  call increment
    RESTORE rcx
    ret
END island_in_padding

# Its exit has two bytes, and other instructions must make way for an island.
BEGIN island_in_code
    SAVE rcx
    add edi, 1000
    add edi, 2000
    add edi, 3000
    call increment
    RESTORE rcx
    ret
END island_in_code

# Its first case runs on into the second, and its last is in a part of its own.
BEGIN switch_with_cold_case
    lea rdx, [rip + cases]
    and edi, 3
    movsxd rax, dword ptr [rdx + rdi * 4]
    add rax, rdx
    jmp rax
.Lcase0:
    inc edi
.Lcase1:
    lea eax, [rdi + 1000]
    ret
.Lcase2:
    mov eax, 22
    ret
END switch_with_cold_case

# It keeps a value in the red zone and another in the flags, across its exit.
BEGIN returns_in_flags
    mov dword ptr [rsp - 100], edi
    cmp edi, 2
    mov eax, edi
    ret
END returns_in_flags

BEGIN reads_flags
    SAVE rcx
    call returns_in_flags
    adc eax, dword ptr [rsp - 108]
    RESTORE rcx
    ret
END reads_flags

.Lcase3:
    .cfi_startproc
    mov eax, 33
    ret
    .cfi_endproc

.section .rodata
.p2align 2
cases:
    .long .Lcase0 - cases, .Lcase1 - cases, .Lcase2 - cases, .Lcase3 - cases

.data
.p2align 3
callee:
    .quad increment

.section .note.GNU-stack, "", @progbits
