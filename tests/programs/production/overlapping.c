// Three slow calls on two threads. One lies within another, and one comes after both.
#include <pthread.h>
#include <unistd.h>

#define TRACED __attribute__((noipa))

static volatile int state;

TRACED void serve(int milliseconds) {
    if (milliseconds) usleep(1000 * milliseconds);
    state++;
}

TRACED void *first(void *unused) {
    for (int i = 0; i < 100; i++) serve(0);
    serve(410);
    usleep(400000);
    return unused;
}

TRACED void *second(void *unused) {
    usleep(100000);
    serve(110);
    usleep(300000);
    serve(210);
    return unused;
}

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, first, NULL);
    pthread_create(&threads[1], NULL, second, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
