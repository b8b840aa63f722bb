# Stand-ins for the linker's --wrap. They work in static links and in plugins of any host, but see
# only the calls made by the module that they are linked into.
.include "entries.s"
.include "observed.s"

.macro REAL name
    .ifc \name, _Unwind_GetCFA
    mov rax, qword ptr [rip + \name@GOTPCREL]
    .else
    mov rax, qword ptr [rip + __real_\name@GOTPCREL]
    .endif
.endm

# A module calls its own wrappers only once it is relocated.
.macro UNLESS_RELOCATED
.endm

# Weak, because the program may wrap the same function itself. Not hidden, because GNU ld also wraps
# the unversioned references of a shared library, such as libc++'s, and then demands to see these.
.macro WRAPPER name, observer, versions:vararg
    FUNCTION __wrap_\name, protected
    .weak __wrap_\name
    OBSERVE \name, \observer
    END __wrap_\name
.endm

FUNTRACE_OBSERVED WRAPPER

# `-pg` on the link line brings start-up code that arms SIGPROF and writes gmon.out through these.
.ifdef GROUP_GPROF
.irp name, __monstartup, _mcleanup
FUNCTION __wrap_\name
    ret
END __wrap_\name
.endr
.endif
