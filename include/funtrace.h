/* funtrace: a flight recorder for C and C++ programs. Valid as C99 and as C++11.
 *
 * Each thread logs its calls and returns in a ring, a buffer that overwrites its oldest events. A
 * snapshot is a copy of all the rings. Times are in ticks of the CPU's time stamp counter.
 *
 * The names say "pause" for compatibility with yosefk/funtrace. Other threads neither wait nor
 * lose events while a snapshot is taken. */
#ifndef FUNTRACE_H
#define FUNTRACE_H

#include <stdint.h>

#ifdef __clang__
/* A function attribute: never trace this function. */
#define NOFUNTRACE __attribute__((xray_never_instrument)) __attribute__((no_instrument_function))
/* A function attribute: trace this function even if XRay finds it too small. */
#define DOFUNTRACE __attribute__((xray_always_instrument))
#else
#define NOFUNTRACE __attribute__((no_instrument_function))
#define DOFUNTRACE
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Adds a snapshot to the output file ($FUNTRACE_OUTPUT, or funtrace.raw), as SIGTRAP does. */
void funtrace_pause_and_write_current_snapshot(void);

struct funtrace_snapshot;

/* Copies every thread's ring into memory. Returns NULL if there is no memory for it, or if a
 * program built with `--link preload` runs without the runtime. */
struct funtrace_snapshot *funtrace_pause_and_get_snapshot(void);
/* Copies only the events at or after `time`, a value from funtrace_time(). */
struct funtrace_snapshot *funtrace_pause_and_get_snapshot_starting_at_time(uint64_t time);
/* Copies only the events of the last `max_event_age` ticks. */
struct funtrace_snapshot *funtrace_pause_and_get_snapshot_up_to_age(uint64_t max_event_age);

/* Writes a snapshot to `filename`, replacing any older file. A NULL snapshot writes nothing. */
void funtrace_write_snapshot(const char *filename, struct funtrace_snapshot *snapshot);
/* Frees a snapshot, whose memory a later one may use again. Does nothing if it is NULL. */
void funtrace_free_snapshot(struct funtrace_snapshot *snapshot);

/* Returns the current time in ticks, on the clock that events use. */
uint64_t funtrace_time(void);
/* Returns that clock's rate. The first call may wait a few milliseconds. */
uint64_t funtrace_ticks_per_second(void);

/* Frees this thread's ring and stops recording it. Do not call this in a signal handler. */
void funtrace_ignore_this_thread(void);
/* Gives this thread a ring of 2^log_buf_size bytes, keeping the newest events that fit. A value
 * below 5 stops recording the thread. Do not call this in a signal handler. */
void funtrace_set_thread_log_buf_size(int log_buf_size);

/* Stop and restart recording on all threads. The rings are kept. */
void funtrace_disable_tracing(void);
void funtrace_enable_tracing(void);

/* Attach a note to the running call. The first 32 bytes of the name are copied, and 96 of the text.
 * They allocate nothing, are safe in a signal handler, and do nothing in an untraced process.
 *
 * A tail call would come after the caller's return was logged, so these forbid one. */
#ifdef __clang__
__attribute__((not_tail_called)) void funtrace_note(const char *name, const char *text);
__attribute__((not_tail_called)) void funtrace_note_number(const char *name, int64_t value);
#else
void funtrace_note(const char *name, const char *text);
void funtrace_note_number(const char *name, int64_t value);

void funtrace_call_note_(const char *, const char *) __asm__("funtrace_note");
void funtrace_call_note_number_(const char *, int64_t) __asm__("funtrace_note_number");
#define FUNTRACE_WRAPPER_ extern __inline__ __attribute__((gnu_inline, always_inline)) NOFUNTRACE
FUNTRACE_WRAPPER_ void funtrace_note(const char *name, const char *text) {
    funtrace_call_note_(name, text);
    __asm__ __volatile__("");
}
FUNTRACE_WRAPPER_ void funtrace_note_number(const char *name, int64_t value) {
    funtrace_call_note_number_(name, value);
    __asm__ __volatile__("");
}
#undef FUNTRACE_WRAPPER_
#endif

#ifdef __cplusplus
}
#endif

#endif
