// A small server with a slow request now and then. Two workers look words up in an index. When a
// request finds the index stale it rebuilds it, and the other worker has to wait for the lock.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Inlined functions are not traced, and these are much smaller than a real server's.
#define NOINLINE __attribute__((noinline))

enum { WORKERS = 2, REQUESTS = 300, WORDS = 200000, WORDS_PER_REQUEST = 24, STALE_AFTER = 300 };

static unsigned words[WORDS];
static unsigned index_version, requests_served;
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_words(const void *left, const void *right) {
    unsigned a = *(const unsigned *)left, b = *(const unsigned *)right;
    return (a > b) - (a < b);
}

NOINLINE void lock_index(void) {
    if (pthread_mutex_lock(&index_lock) != 0) abort();
}

NOINLINE void load_words(unsigned *fresh, unsigned seed) {
    char text[16];
    for (int i = 0; i < WORDS; i++) {
        snprintf(text, sizeof text, "%d", rand_r(&seed) % (4 * WORDS));
        fresh[i] = atoi(text);
    }
}

NOINLINE void sort_words(unsigned *fresh) {
    qsort(fresh, WORDS, sizeof *fresh, compare_words);
    memcpy(words, fresh, sizeof words);
    index_version++;
}

NOINLINE void rebuild_index(void) {
    static unsigned fresh[WORDS];
    load_words(fresh, index_version);
    lock_index();
    sort_words(fresh);
    if (pthread_mutex_unlock(&index_lock) != 0) abort();
}

NOINLINE void parse_request(const char *text, unsigned *wanted) {
    for (int i = 0; i < WORDS_PER_REQUEST; i++) {
        int length;
        if (sscanf(text, "%u%n", &wanted[i], &length) == 1) text += length;
    }
}

NOINLINE int look_up(const unsigned *wanted) {
    int found = 0;
    lock_index();
    for (int i = 0; i < WORDS_PER_REQUEST; i++)
        found += bsearch(&wanted[i], words, WORDS, sizeof *words, compare_words) != NULL;
    pthread_mutex_unlock(&index_lock);
    return found;
}

NOINLINE int render_reply(int found) {
    char line[64];
    int size = 0;
    for (int row = 0; row < 2000; row++)
        size += snprintf(line, sizeof line, "%d %.3f\n", row, found / 7.0);
    return size;
}

NOINLINE long serve(const char *request) {
    unsigned wanted[WORDS_PER_REQUEST] = {0};
    parse_request(request, wanted);
    if (__atomic_add_fetch(&requests_served, 1, __ATOMIC_RELAXED) == STALE_AFTER) rebuild_index();
    return render_reply(look_up(wanted));
}

void *worker(void *number) {
    unsigned seed = (size_t)number;
    char name[16], request[WORDS_PER_REQUEST * 12];
    snprintf(name, sizeof name, "worker-%u", seed % 100);
    pthread_setname_np(pthread_self(), name);
    long bytes = 0;
    for (int i = 0; i < REQUESTS; i++) {
        for (int word = 0, length = 0; word < WORDS_PER_REQUEST; word++)
            length += sprintf(request + length, "%d ", rand_r(&seed) % (4 * WORDS));
        bytes += serve(request);
    }
    return (void *)bytes;
}

int main(void) {
    rebuild_index();
    pthread_t workers[WORKERS];
    for (size_t i = 0; i < WORKERS; i++) pthread_create(&workers[i], NULL, worker, (void *)(i + 1));
    for (size_t i = 0; i < WORKERS; i++) pthread_join(workers[i], NULL);
    printf("served %d requests\n", WORKERS * REQUESTS);
    return 0;
}
