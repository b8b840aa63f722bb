# For a copy of the runtime that a tool has put into a running process. The dynamic linker does not
# know of it, so it has no thread-local storage. runtime/src/os/thread_table.rs stands in for that.

.macro RING_FROM_TABLE
    mov rcx, qword ptr [rip + {tid_offset}]
    mov esi, dword ptr fs:[rcx]
    mov rdx, qword ptr [rip + {thread_table}]
    mov ecx, esi
    and ecx, {THREAD_TABLE_HOMES} - 1
    lea eax, [rcx + {THREAD_TABLE_PROBES}]
22: cmp esi, dword ptr [rdx + rcx * 4]
    je 23f
    inc ecx
    cmp ecx, eax
    jb 22b
    jmp 4f                                          # The slow path of RECORD.
23: imul ecx, ecx, {THREAD_SIZE}
    mov rcx, qword ptr [rdx + rcx + {THREAD_TABLE_BLOCKS}]
.endm

PATCHED_HOOK funtrace_visitor_enter, {ENTER}, RING_FROM_TABLE
PATCHED_HOOK funtrace_visitor_return, {RETURN}, RING_FROM_TABLE

FUNCTION funtrace_visitor_record
    RECORD "[rsp + 24]", "[rsp]", mov, "[rsp + 8]", is_hook=0, find_ring=RING_FROM_TABLE
END funtrace_visitor_record

SLOW_PATH funtrace_begin_visit, funtrace_own_begin_visit
