# Stand-ins that take the names of library functions, and so see the calls of every module.
# With PRELOAD they are for libfuntrace.so, and have only the versions that programs ask for:
# the dynamic linker then binds to them, and a static linker never does.
.include "entries.s"
.include "observed.s"

# The library of these groups may be loaded late, or only into a plugin's scope.
.section .rodata
.ifdef GROUP_CXX
.Lown_library:
    .asciz "libstdc++.so.6"
.endif
.ifdef GROUP_C_CLEANUP
.Lown_library:
    .asciz "libgcc_s.so.1"
.endif

.macro CACHE name
    .ifndef .Lreal_\name
    .pushsection .data
    .p2align 3
.Lreal_\name:
    .quad 0
    .asciz "\name"
    .popsection
    .endif
.endm

.macro FIND name, unused:vararg
    CACHE \name
    lea rdi, [rip + .Lreal_\name]
    call find_real
.endm

# Allocators call `syscall` while they start, and dlsym may allocate. So it never waits for dlsym.
.macro REAL name
    .ifc \name, syscall
    CACHE \name
    lea rax, [rip + early_syscall]
    cmp qword ptr [rip + .Lreal_\name], 0
    cmovne rax, qword ptr [rip + .Lreal_\name]
    .else
    FIND \name
    .endif
.endm

# Another library's IFUNC resolver may call `syscall` before our pointers have been relocated.
.data
.p2align 3
.Lown_address:
    .quad .Lown_address

.macro UNLESS_RELOCATED target=early_syscall
    lea r11, [rip + .Lown_address]
    cmp r11, qword ptr [rip + .Lown_address]
    jne \target
.endm

# Takes a cache word with a name after it, and returns the next definition of that name.
.text
.type find_real, @function
find_real:
    .cfi_startproc
    mov rax, qword ptr [rdi]
    test rax, rax
    jz 1f
    ret
1:  SAVE rbx, rbp
    .cfi_rel_offset rbx, 8
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    and rsp, -16
    mov rbx, rdi
    mov rdi, -1                                     # RTLD_NEXT
    lea rsi, [rbx + 8]
    call qword ptr [rip + dlsym@GOTPCREL]
    test rax, rax
    jnz 2f
    .ifdef .Lown_library
    .ifdef PRELOAD
    lea rdi, [rip + .Lown_library]
    mov esi, 1                                      # RTLD_LAZY
    call qword ptr [rip + dlopen@GOTPCREL]
    mov rdi, rax
    lea rsi, [rbx + 8]
    call qword ptr [rip + dlsym@GOTPCREL]
    .endif
    .else
    call qword ptr [rip + dlerror@GOTPCREL]         # The program must not see our error.
    xor eax, eax
    .endif
2:  mov qword ptr [rbx], rax
    mov rsp, rbp
    .cfi_def_cfa_register rsp
    RESTORE rbp, rbx
    ret
END find_real

.macro VERSIONED target, name, version
    .globl funtrace_\name\().\version
    .type funtrace_\name\().\version, @function
    .set funtrace_\name\().\version, \target
    .symver funtrace_\name\().\version, \name@\version, remove
.endm

# Weak, so that a sanitizer's or the program's own definition wins.
.macro INTERPOSER name, observer, versions:vararg
    .ifdef PRELOAD
    FUNCTION funtrace_interposed_\name
    OBSERVE \name, \observer
    END funtrace_interposed_\name
    .irp version, \versions
    VERSIONED funtrace_interposed_\name, \name, \version
    .endr
    .else
    FUNCTION \name, default
    .weak \name
    OBSERVE \name, \observer
    END \name
    .endif
.endm

FUNTRACE_OBSERVED INTERPOSER

.ifdef GROUP_LIBC
# Does the work of `syscall` until the constructor below has found the real one.
.text
.type early_syscall, @function
early_syscall:
    .cfi_startproc
    mov rax, rdi
    mov rdi, rsi
    mov rsi, rdx
    mov rdx, rcx
    mov r10, r8
    mov r8, r9
    mov r9, qword ptr [rsp + 8]
    syscall
    cmp rax, -4095
    jae 1f
    ret
1:  UNLESS_RELOCATED 2f
    neg eax
    SAVE rax
    call qword ptr [rip + __errno_location@GOTPCREL]
    RESTORE rcx
    mov dword ptr [rax], ecx
2:  mov rax, -1
    ret
END early_syscall

# The name that pulls this object in.
FUNCTION funtrace_interpose_libc
    ret
END funtrace_interpose_libc
.endif

# dlsym is not safe in a signal handler, which is where siglongjmp is called from.
.ifndef .Lown_library
.text
.type find_all, @function
find_all:
    .cfi_startproc
    FUNTRACE_OBSERVED FIND
    ret
END find_all

.section .init_array.00000, "aw", @init_array
.p2align 3
    .quad find_all
.endif

.ifdef PRELOAD
.ifdef GROUP_LIBC
# The hooks as glibc has them, for programs that were linked without us.
.macro GLIBC_HOOK name, version
    FUNCTION funtrace_glibc_\name
    jmp funtrace_own_\name
    END funtrace_glibc_\name
    VERSIONED funtrace_glibc_\name, \name, \version
.endm

GLIBC_HOOK __fentry__, GLIBC_2.13
GLIBC_HOOK __cyg_profile_func_enter, GLIBC_2.2.5
GLIBC_HOOK __cyg_profile_func_exit, GLIBC_2.2.5
.endif
.else
.ifdef GROUP_CXX
# The name that pulls this object in. Its reference keeps the C++ library under --as-needed.
FUNCTION funtrace_interpose_cxx
    jmp qword ptr [rip + __cxa_get_globals@GOTPCREL]
END funtrace_interpose_cxx
.endif
.endif
