// Builds a seccomp filter from the command line, and installs it in one of several ways.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// `rule` is kill, trap, eperm or eacces for the listed system calls, or `only` to kill for all others.
// `list` has their numbers, separated by commas. `way` is prctl, seccomp or tsync.
static void install_filter(const char* way, const char* rule, char* list) {
    unsigned listed = !strcmp(rule, "kill")     ? SECCOMP_RET_KILL_PROCESS
                      : !strcmp(rule, "trap")   ? SECCOMP_RET_TRAP
                      : !strcmp(rule, "eperm")  ? SECCOMP_RET_ERRNO | EPERM
                      : !strcmp(rule, "eacces") ? SECCOMP_RET_ERRNO | EACCES
                                                : SECCOMP_RET_ALLOW;
    unsigned others = listed == SECCOMP_RET_ALLOW ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ALLOW;
    struct sock_filter code[256] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    struct sock_fprog filter = {1, code};
    for (char* number = strtok(list, ","); number; number = strtok(NULL, ",")) {
        code[filter.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(number), 0, 1);
        code[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, listed);
    }
    code[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, others);

    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    // Libraries ask like this what the kernel supports.
    assert(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) == -1 && errno == EFAULT);
    if (!strcmp(way, "prctl")) {
        assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    } else {
        int flags = strcmp(way, "tsync") ? 0 : SECCOMP_FILTER_FLAG_TSYNC;
        assert(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) == 0);
    }
}
