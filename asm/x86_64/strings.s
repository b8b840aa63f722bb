# The string functions that compiled Rust calls, local to the runtime's object. The program's own
# may be instrumented or intercepted, and libc's change vector registers that the hooks must keep.

.text
memmove:
    mov rax, rdi
    sub rax, rsi
    cmp rax, rdx
    jae memcpy                                      # A forward copy overwrites nothing unread.
    mov rax, rdi
1:  movzx ecx, byte ptr [rsi + rdx - 1]
    mov byte ptr [rdi + rdx - 1], cl
    dec rdx
    jnz 1b
    ret

memcpy:
    mov rax, rdi
    mov rcx, rdx
    cmp rdx, 256
    jae 3f                                          # `rep movsb` is slow to start.
    cmp rdx, 16
    jb 1f
    movups xmm1, [rsi + rdx - 16]                   # The last block may overlap the one before.
    lea rdx, [rdi + rdx - 16]
5:  movups xmm0, [rsi]
    movups [rdi], xmm0
    add rsi, 16
    add rdi, 16
    cmp rdi, rdx
    jb 5b
    movups [rdx], xmm1
    ret
1:  cmp rcx, 8
    jb 2f
    mov rdx, qword ptr [rsi]
    mov qword ptr [rdi], rdx
    add rsi, 8
    add rdi, 8
    sub rcx, 8
    jmp 1b
2:  jrcxz 4f
    movzx edx, byte ptr [rsi]
    mov byte ptr [rdi], dl
    inc rsi
    inc rdi
    dec rcx
    jmp 2b
3:  rep movsb
4:  ret

memset:
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret

memcmp:
bcmp:
    xor eax, eax
    xor ecx, ecx
1:  cmp rcx, rdx
    je 2f
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc rcx
    sub eax, r8d
    jz 1b
2:  ret

strlen:
    mov rax, -1
1:  inc rax
    cmp byte ptr [rdi + rax], 0
    jne 1b
    ret
