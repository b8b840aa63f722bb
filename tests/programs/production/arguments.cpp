// A server whose functions take arguments of many kinds. Each byte of input is a request, which it
// answers with "done": `s` is slow, `o` is slow and overwrites its ring, and `n` is slow and has bad
// pointers.
#include <time.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#define TRACED __attribute__((noinline))

struct Word {
    int length;
    void *text;
};
struct Connection {
    unsigned short port;
    char peer[16];
};
enum class Method : char { get, put };
struct Request : Connection {
    Word **words;
    int grid[2][3];
    unsigned is_secure : 1;
    int priority : 5;
    union {
        double weight;
        long unused;
    };
    Method method;
};

volatile long state;
volatile int nine = 9;

TRACED void step(int count) { state = state + count; }

TRACED void pause_for(long milliseconds) {
    timespec time = {0, milliseconds * 1000000};
    nanosleep(&time, nullptr);
    state = state + 1;
}

TRACED void greet(const char *greeting) { state = state + strlen(greeting); }

namespace shop {
TRACED int serve(double load, Request *request, int id, const char *path, const Word &word,
                 char command) {
    greet(command == 'n' ? "" : path);
    if (command != 'q') pause_for(300);
    for (int i = 0; command == 'o' && i < 100000; i++) step(i);
    state = state + id + (long)load + (long)request + (long)path + word.length;
    return -id;
}
} // namespace shop

TRACED int pass_on(int count) { return getpid() + count ? getppid() : 0; }

int main() {
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (char command; read(0, &command, 1) == 1; puts("done")) {
        char key[] = "user:*", path[] = "/cart";
        Word first = {4, nullptr}, second = {6, key}, *words[] = {&first, &second};
        Request request = {{8080, "10.0.0.7"}, words, {{1, 2, 3}, {4, 5, 6}}, 1, -3, {0.5}, Method::put};
        if (command == 'n') request.words = (Word **)8;
        state = shop::serve(nine, &request, -nine, command == 'n' ? nullptr : path, second, command);
        state = pass_on(nine);
        memset(key, 0, sizeof key);
    }
    return 0;
}
