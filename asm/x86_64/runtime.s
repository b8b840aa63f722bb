# The runtime's table of entry points, and the note by which other copies find it.

# The functions of runtime/src/exports.rs that only this object calls.
.irp name, construct, destruct, make_room, follow, begin_thread, on_thread_unwound, on_cleanup_landing, on_fiber_end, start_for_patching, on_untraced_hook, begin_visit
    .hidden funtrace_own_\name
.endr

.macro OWN_ENTRY class, name, inert
    .hidden funtrace_own_\name
    ENTRY \name, funtrace_own_\name
.endm

.macro API_FORWARDER class, name, inert
    .ifc \class, api
    FORWARDER \name, protected
    .endif
.endm

.globl funtrace_entries, funtrace_entry_count
.hidden funtrace_entries, funtrace_entry_count

.data
TABLE_MARK {NOTE_RUNTIME}
funtrace_entries:
.Lfuntrace_entries:
FUNTRACE_ENTRIES OWN_ENTRY
.Lfuntrace_entries_end:
funtrace_entry_count:
    .quad (.Lfuntrace_entries_end - .Lfuntrace_entries) / 8

FUNTRACE_ENTRIES API_FORWARDER

NOTE {NOTE_RUNTIME}, 16
    .quad .Lfuntrace_entries - .
    .quad (.Lfuntrace_entries_end - .Lfuntrace_entries) / 8

# Before any constructor of the program's, and after all its destructors.
.section .init_array.00000, "aw", @init_array
.p2align 3
    .quad funtrace_own_construct
.section .fini_array.00000, "aw", @fini_array
.p2align 3
    .quad funtrace_own_destruct

REPORT_UNLOADING
PATCH_SLEDS_ON_LOAD funtrace_own___fentry__, funtrace_own___return__
