/* Makes notes in every kind of place. The request with the id 7 is slow. */
#include <funtrace.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))

volatile int counter;

CALLED void leaf(void) { counter++; }

/* The note is the last thing that it does, which invites a tail call. */
CALLED void parse(void) { funtrace_note("path", "/a\"b\\\n\x1b[2J`|<i>\xff"); }

CALLED void serve(int id) {
    funtrace_note_number("id", id);
    leaf();
    if (id == 7) {
        parse();
        usleep(200000);
    }
    counter++;
}

CALLED void odd_notes(void) {
    char long_text[300] = {0};
    memset(long_text, 'x', sizeof long_text - 1);
    funtrace_note(long_text, long_text);
    funtrace_note("note", NULL);
    funtrace_note_number("twice", INT64_MIN);
    leaf();
    funtrace_note_number("twice", 2);
}

CALLED void on_signal(int number) { funtrace_note_number("signal", number); }

CALLED void *on_thread(void *unused) {
    funtrace_note("thread", "");
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int id = 0; id < 20; id++) serve(id);
    odd_notes();
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    pthread_create(&thread, NULL, on_thread, NULL);
    pthread_join(thread, NULL);
    if (vfork() == 0) {
        funtrace_note("vforked", "lost");
        _exit(0);
    }
    wait(NULL);
    funtrace_disable_tracing();
    funtrace_note("disabled", "lost");
    funtrace_enable_tracing();
    return 0;
}
