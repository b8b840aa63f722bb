// Prints its pid and waits for its input to end, under a seccomp filter that answers
// `memfd_create` as the argument says: "kill" or "errno".
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noipa)) int answer(void) { return puts("done") < 0; }

int main(int count, char **arguments) {
    int kills = strcmp(arguments[1], "kill") == 0;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET, kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter})) return 1;
    setlinebuf(stdout);
    printf("%d\n", getpid());
    while (getchar() != EOF) answer();
    return 0;
}
