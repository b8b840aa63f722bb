// A shop's server, which makes up its own requests. A few of them are slow, for three reasons:
//
// - A search finds the index stale, and rebuilds it.
// - A request needs the cart table while the janitor thread is sweeping it.
// - Since version 2, a product page waits for a recommendation service that does not answer.
//
// Build it with -DVERSION=1 or -DVERSION=2. Its argument is a seed for the requests.
#define _GNU_SOURCE
#include <funtrace.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// Inlined functions are not traced, and these are much smaller than a real server's.
#define NOINLINE __attribute__((noinline))

// Each reason comes up once in every period of requests.
enum { REQUESTS = 1200, PERIOD = 300 };

static const char *const users[] = {"ada", "brian", "carol", "dennis", "edsger"};
static pthread_mutex_t carts_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t sweep_due, sweep_begun;
static int recommender[2];
static unsigned seed;
static volatile unsigned long checksum;

NOINLINE void rebuild_index(int ms) {
    clock_t end = clock() + ms * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        for (int word = 0; word < 100000; word++) checksum = checksum * 31 + word;
}

NOINLINE void sweep_carts(void) {
    pthread_mutex_lock(&carts_lock);
    sem_post(&sweep_begun);
    usleep(120000);
    if (pthread_mutex_unlock(&carts_lock) != 0) abort();
}

void *janitor(void *unused) {
    pthread_setname_np(pthread_self(), "janitor");
    while (sem_wait(&sweep_due) == 0) sweep_carts();
    return unused;
}

NOINLINE void update_cart(void) {
    pthread_mutex_lock(&carts_lock);
    checksum++;
    if (pthread_mutex_unlock(&carts_lock) != 0) abort();
}

NOINLINE void ask_recommender(int timeout_ms) {
    struct pollfd reply = {recommender[0], POLLIN};
    checksum += poll(&reply, 1, timeout_ms);
}

NOINLINE void serve(int request, const char *user) {
    funtrace_note("user", user);
    if (request % PERIOD == 100) rebuild_index(80 + rand_r(&seed) % 40);
    update_cart();
    if (VERSION >= 2 && request % PERIOD == 200) ask_recommender(200 + rand_r(&seed) % 100);
    checksum++;
}

int main(int argc, char **argv) {
    seed = argc > 1 ? atoi(argv[1]) : 0;
    pthread_t thread;
    if (pipe(recommender) || sem_init(&sweep_due, 0, 0) || sem_init(&sweep_begun, 0, 0) ||
        pthread_create(&thread, NULL, janitor, NULL))
        return 1;
    for (int request = 1; request <= REQUESTS; request++) {
        if (request % PERIOD == 0) {
            sem_post(&sweep_due);
            sem_wait(&sweep_begun);
        }
        serve(request, users[rand_r(&seed) % (sizeof users / sizeof *users)]);
        usleep(500);
    }
    return 0;
}
