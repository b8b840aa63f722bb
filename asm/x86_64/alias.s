# Stand-ins for a static program, for the names that are never wrapped. glibc has a second name for
# each of these functions, by which the real one is reached.
.include "entries.s"
.include "observed.s"

.macro REAL name
    .ifc \name, signal
    mov rax, qword ptr [rip + bsd_signal@GOTPCREL]
    .else
    mov rax, qword ptr [rip + __\name@GOTPCREL]
    .endif
.endm

.macro STAND_IN name, observer, versions:vararg
    FUNCTION \name, default
    .weak \name
    OBSERVE \name, \observer
    END \name
.endm

FUNTRACE_OBSERVED STAND_IN
