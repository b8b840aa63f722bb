// Forks as many children as its argument says. Each makes a call and sleeps until the input ends.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) int await_end_of_input(void) { return getchar() != EOF; }

int main(int count, char **arguments) {
    for (int child = 0; count > 1 && child < atoi(arguments[1]); child++)
        if (fork() == 0) _exit(await_end_of_input());
    puts("ready");
    fflush(stdout);
    while (wait(NULL) > 0) {}
    return 0;
}
