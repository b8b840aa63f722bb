// For the plain builds that `funtrace run --patch` traces. They link nothing of ours, and find the
// API in the runtime that `run` preloads.
#pragma once
#include_next <funtrace.h>

// Such a function is patched like any other, so the runner hides those that are in this section.
#undef NOFUNTRACE
#define NOFUNTRACE __attribute__((section("untraced")))

#pragma weak funtrace_pause_and_write_current_snapshot
#pragma weak funtrace_pause_and_get_snapshot
#pragma weak funtrace_pause_and_get_snapshot_starting_at_time
#pragma weak funtrace_pause_and_get_snapshot_up_to_age
#pragma weak funtrace_write_snapshot
#pragma weak funtrace_free_snapshot
#pragma weak funtrace_time
#pragma weak funtrace_ticks_per_second
#pragma weak funtrace_ignore_this_thread
#pragma weak funtrace_set_thread_log_buf_size
#pragma weak funtrace_disable_tracing
#pragma weak funtrace_enable_tracing
// The header gives these two their names in assembly, which the pragma does not reach.
__asm__(".weak funtrace_note, funtrace_note_number");
