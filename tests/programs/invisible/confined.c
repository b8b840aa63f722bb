// `confined TASK [WAY RULE LIST]` installs a seccomp filter, if one is given, and then does a task.
// With -DPLAIN it needs no runtime, and shows which system calls are the program's own.
#include "filter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#ifdef PLAIN
#define funtrace_pause_and_write_current_snapshot()
#else
#include <funtrace.h>
#endif
#ifdef LIBSECCOMP
#include <seccomp.h>
#endif

static volatile int sink;

__attribute__((noinline)) void leaf(void) { sink++; }
__attribute__((noinline)) void nap(void) { usleep(20000); sink++; }
__attribute__((noinline)) void* in_thread(void* unused) { leaf(); sink++; return NULL; }
static void ignore(int number) { sink++; }

static void run_thread(void* (*routine)(void*), void* argument) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, routine, argument) == 0 && pthread_join(thread, NULL) == 0);
}

// All that makes the runtime act.
static void do_everything(void) {
    run_thread(in_thread, NULL);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    assert(setgid(getgid()) == 0);
    if (fork() == 0) {
        leaf();
        exit(0);
    }
    int status;
    assert(wait(&status) > 0 && status == 0);
    funtrace_pause_and_write_current_snapshot();
    raise(SIGTRAP);
}

static void* filter_this_thread(void* arguments) {
    char** filter = arguments;
    install_filter(filter[0], filter[1], filter[2]);
    leaf();
    return NULL;
}

static void* enter_strict_mode(void* unused) {
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    leaf();
    syscall(SYS_exit, 0);
    return NULL;
}

int main(int argc, char** argv) {
    const char* task = argv[1];
#ifdef PLAIN
    signal(SIGTRAP, ignore);
#endif
#ifdef LIBSECCOMP
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(gettid), 0);
    seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(prctl), 1, SCMP_A0(SCMP_CMP_EQ, PR_GET_NAME));
    assert(seccomp_load(filter) == 0);
#endif
    if (!strcmp(task, "worker")) {
        run_thread(filter_this_thread, argv + 2);
        run_thread(in_thread, NULL);
    } else if (argc > 2) {
        install_filter(argv[2], argv[3], argv[4]);
    }
    if (!strcmp(task, "everything")) {
        do_everything();
        return 0;
    }
    if (!strcmp(task, "strict")) run_thread(enter_strict_mode, NULL);
    if (!strcmp(task, "thread")) run_thread(in_thread, NULL);
    for (int count = 0; count < 50 && !strcmp(task, "threads"); count++) run_thread(in_thread, NULL);
    if (!strcmp(task, "children")) {
        sigset_t pending;
        assert(sigpending(&pending) == 0 && !sigismember(&pending, SIGCHLD));
        assert(waitpid(-1, NULL, __WALL | WNOHANG) == -1 && errno == ECHILD);
    }
    nap();
    funtrace_pause_and_write_current_snapshot();
    return 0;
}
