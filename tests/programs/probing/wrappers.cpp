// Usage: wrappers future|shared_mutex
#include "server.h"

#include <future>
#include <shared_mutex>

namespace routing {
struct Table {
    long routes;
    std::shared_mutex guard;
} table;
}

static std::promise<void> resized;

TRACED void resize_image() { sleep_ms(DELAY_MS); }

TRACED void *worker(void *) {
    resize_image();
    resized.set_value();
    pause();
    return nullptr;
}

UNTRACED void get_thumbnail() { resized.get_future().get(); }

TRACED void *reloader(void *) {
    std::unique_lock<std::shared_mutex> hold(routing::table.guard);
    sem_post(&ready);
    sleep_ms(DELAY_MS);
    return nullptr;
}

UNTRACED void find_route() { std::shared_lock<std::shared_mutex> hold(routing::table.guard); }

int main(int argc, char **argv) {
    warm_up();
    if (strcmp(argv[argc - 1], "future") == 0) {
        start_thread("worker", worker);
        serve(get_thumbnail);
    } else {
        start_holder("reloader", reloader);
        serve(find_route);
    }
    usleep(100000);
    _exit(0);
}
