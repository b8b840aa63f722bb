// Two threads deadlock, the program writes its pid to the file `ready`, and main waits for ever.
// With an argument it puts the terminal in raw mode and crashes instead.
#include "../conformance/cases/case.h"

#include <sys/prctl.h>
#include <termios.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;
static sem_t blocking;

TRACED void take_other(long own) {
    sem_post(&blocking);
    pthread_mutex_lock(&locks[!own]);
    WORK();
}

TRACED void take_own(long own) {
    pthread_mutex_lock(&locks[own]);
    pthread_barrier_wait(&both_hold_one);
    WORK();
}

TRACED void *transfer(void *own) {
    name_thread(own ? "debit" : "credit");
    take_own((long)own);
    take_other((long)own);
    return NULL;
}

UNTRACED void on_usr1(int signo) { _exit(42); }

TRACED void wait_for_ever(void) {
    FILE *file = fopen("ready.part", "w");
    CHECK(file && fprintf(file, "%d", getpid()) && fclose(file) == 0);
    CHECK(rename("ready.part", "ready") == 0);
    for (;;) pause();
}

int main(int count, char **arguments) {
    if (count > 1) {
        struct termios modes;
        CHECK(tcgetattr(STDIN_FILENO, &modes) == 0);
        cfmakeraw(&modes);
        CHECK(tcsetattr(STDIN_FILENO, TCSANOW, &modes) == 0);
        raise(SIGSEGV);
    }
    // Lets funtrace and gcore read this process where Yama allows that only to its ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    alarm(120);
    signal(SIGUSR1, on_usr1);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    sem_init(&blocking, 0, 0);
    for (long own = 0; own < 2; own++) spawn(transfer, (void *)own);
    for (long own = 0; own < 2; own++) await(&blocking);
    wait_for_ever();
    return 0;
}
