// `resets WAY` puts SIGTRAP back to its default in one of several ways, and then raises it.
#define _GNU_SOURCE
#include <assert.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

extern sighandler_t __sysv_signal(int, sighandler_t);

static volatile int sink;

__attribute__((noinline)) void leaf(void) { sink++; }

static void crash(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

int main(int argc, char** argv) {
    const char* way = argv[1];
    struct sigaction old, standard = {.sa_handler = SIG_DFL};
    leaf();
    assert(sigaction(SIGTRAP, NULL, &old) == 0 && old.sa_handler == SIG_DFL && old.sa_flags == 0);
    if (!strcmp(way, "signal")) {
        assert(signal(SIGTRAP, SIG_DFL) == SIG_DFL);
    } else if (!strcmp(way, "sysv")) {
        assert(__sysv_signal(SIGTRAP, SIG_DFL) == SIG_DFL);
    } else if (!strcmp(way, "sigaction")) {
        assert(sigaction(SIGTRAP, &standard, &standard) == 0 && standard.sa_handler == SIG_DFL);
    } else if (!strcmp(way, "syscall")) {
        long action[4] = {0};
        assert(syscall(SYS_rt_sigaction, SIGTRAP, action, action, 8) == 0 && action[0] == 0);
    } else if (!strcmp(way, "after-ignoring")) {
        assert(signal(SIGTRAP, SIG_IGN) == SIG_DFL && signal(SIGTRAP, SIG_DFL) == SIG_IGN);
    } else if (!strcmp(way, "after-handling")) {
        assert(signal(SIGTRAP, crash) == SIG_DFL);
        assert(sigaction(SIGTRAP, &standard, &old) == 0 && old.sa_handler == crash);
    } else if (!strcmp(way, "crash")) {
        signal(SIGTRAP, crash);
    } else if (!strcmp(way, "crash-once")) {
        __sysv_signal(SIGTRAP, crash);
    } else if (!strcmp(way, "vfork")) {
        // Each child ends at some other stage of the snapshot that its signal might start.
        for (int round = 0; round < 20; round++) {
            if (vfork() == 0) {
                kill(getpid(), SIGTRAP);
                usleep(100 * round);
                _exit(0);
            }
            int status;
            assert(wait(&status) > 0 && status == 0);
        }
    }
    raise(SIGTRAP);
    return 0;
}
