# For libfuntrace.so alone: what lets `funtrace run --patch` act before a module's code runs.
#
# The start files give every module an `_init` that calls `__gmon_start__`, gprof's set-up, if anyone
# defines it. That is after relocation and before the constructors, however the module was loaded.
# The version is hidden, so only the dynamic linker binds to it.
.include "entries.s"

FUNCTION funtrace_module_start, default
    SAVE rax
    call funtrace_own_start_for_patching
    RESTORE rcx
    test al, al
    jz 1f
    mov rdi, qword ptr [rsp]
    lea rsi, [rip + .Llinker]
    jmp qword ptr [rip + funtrace_entry.patch_module]
1:  ret
END funtrace_module_start
.symver funtrace_module_start, __gmon_start__@FUNTRACE_1, remove

# A `Linker` of runtime/src/os/stubs.rs. A static program has the runtime too, and must not link these.
.section .data.rel.ro, "aw"
.p2align 3
.Llinker:
    .quad dlopen, dlsym, dlerror
