/* Does what each of its arguments says, in turn. */
#include <funtrace.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACED __attribute__((noipa))
volatile int sink;
TRACED void early(void) { sink++; }
TRACED void late(void) { sink++; }
TRACED void filler(void) { sink++; }
TRACED void crash(void) { raise(SIGKILL); }

NOFUNTRACE static void fill_ring(void) {
    for (int i = 0; i < 40000; i++) filler();
}

NOFUNTRACE static void in_child(void (*work)(void)) {
    if (fork() == 0) {
        work();
        exit(0);
    }
    wait(NULL);
}

NOFUNTRACE static int is(const char *word, const char *wanted) { return !strcmp(word, wanted); }

NOFUNTRACE int main(int argc, char **argv) {
    for (char **word = argv + 1; *word; word++) {
        if (is(*word, "early")) early();
        else if (is(*word, "late")) late();
        else if (is(*word, "fill")) fill_ring();
        else if (is(*word, "add")) funtrace_pause_and_write_current_snapshot();
        else if (is(*word, "write")) funtrace_write_snapshot(*++word, funtrace_pause_and_get_snapshot());
        else if (is(*word, "children")) for (int n = atoi(*++word); n > 0; n--) in_child(fill_ring);
        else if (is(*word, "crashing-child")) in_child(crash);
        else if (is(*word, "kill-parent")) kill(getppid(), SIGKILL);
        else if (is(*word, "sh")) sink = system(*++word);
        else if (is(*word, "exec")) execv(argv[0], word);
        else abort();
    }
}
