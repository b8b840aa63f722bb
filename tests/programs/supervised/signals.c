// Counts real-time signals, which are queued and so show every duplicate. It prints its pid when it
// is ready, and the counts of signals 40 to 42 and the last value at signal 43.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    sigset_t counted;
    sigemptyset(&counted);
    for (int signal = 40; signal <= 43; signal++) sigaddset(&counted, signal);
    sigprocmask(SIG_BLOCK, &counted, NULL);
    if (count > 1) setpgid(0, 0);
    printf("%d\n", getpid());
    fflush(stdout);

    int counts[3] = {0};
    siginfo_t info;
    for (int signal; (signal = sigwaitinfo(&counted, &info)) != 43;)
        if (signal > 0) counts[signal - 40]++;
    printf("%d %d %d %d\n", counts[0], counts[1], counts[2], info.si_value.sival_int);
    return 0;
}
