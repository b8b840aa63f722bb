// Threads that throw, switch fibers, take signals, allocate, wait, come and go, fork and load a
// plugin, and check all their results. It prints its pid, and ends when its input does.
//
// With an argument, a signal's handler switches the fibers too.
#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define TRACED extern "C" __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))

static std::atomic<bool> is_done, has_preempted;
static std::atomic<long> signals_handled;

TRACED long triple(long value) { return 3 * value + 1; }
TRACED long sum_of_triples(long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += triple(i);
    return sum;
}
TRACED void compute() { CHECK(sum_of_triples(100) == 14950); }

TRACED void thrower(long value) { throw std::runtime_error(std::to_string(value)); }
TRACED void pass_on(long value) {
    thrower(value);
    compute();
}
TRACED void recover() { usleep(200); CHECK(triple(1) == 4); }
TRACED void catcher() {
    try {
        pass_on(42);
    } catch (const std::exception &error) {
        CHECK(error.what() == std::string("42"));
    }
    recover();
    CHECK(triple(2) == 7);
}

static thread_local jmp_buf landing;
TRACED void jump_back() { longjmp(landing, 1); }
TRACED void after_jump() { usleep(200); CHECK(triple(1) == 4); }
TRACED void jumper() {
    if (!setjmp(landing)) jump_back();
    after_jump();
    CHECK(triple(2) == 7);
}

TRACED void allocate() {
    std::map<long, std::string> texts;
    for (long i = 0; i < 100; i++) texts[i] = std::string(i * 7, 'x');
    CHECK(texts[99].size() == 693);
    usleep(100);
}

static ucontext_t scheduler, fiber;
static volatile bool is_in_fiber;
static bool is_preemptive;
TRACED void fiber_main() {
    for (;;) {
        is_in_fiber = true;
        for (int i = 0; i < 50; i++) compute();
        is_in_fiber = false;
        swapcontext(&fiber, &scheduler);
    }
}
TRACED void run_fiber() {
    swapcontext(&scheduler, &fiber);
    usleep(200);
}

TRACED void on_signal(int signal) {
    compute();
    signals_handled++;
    if (signal == SIGUSR2 && is_in_fiber) {
        is_in_fiber = false;
        has_preempted = true;
        swapcontext(&fiber, &scheduler);
        is_in_fiber = true;
    }
}

TRACED void wait_for_nothing() {
    static int epoll = epoll_create1(EPOLL_CLOEXEC);
    epoll_event event;
    CHECK(epoll_wait(epoll, &event, 1, 5) == 0);
    timespec time = {0, 2000000};
    CHECK(nanosleep(&time, nullptr) == 0);
    sigset_t set;
    sigemptyset(&set);
    CHECK(sigtimedwait(&set, nullptr, &time) == -1 && errno == EAGAIN);
}

TRACED void come_and_go() {
    std::thread(compute).join();
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin != nullptr);
    usleep(20000);
    CHECK(((int (*)(int))dlsym(plugin, "in_plugin"))(1) >= 4);
    dlclose(plugin);
    pid_t child = fork();
    if (child == 0) {
        compute();
        execlp("true", "true", nullptr);
        abort();
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static std::thread repeat(void (*work)()) {
    return std::thread([work] {
        while (!is_done) work();
    });
}

int main(int count, char **) {
    is_preemptive = count > 1;
    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, on_signal);
    getcontext(&fiber);
    fiber.uc_stack = {malloc(1 << 20), 0, 1 << 20};
    makecontext(&fiber, fiber_main, 0);

    std::vector<std::thread> threads;
    for (auto work : {catcher, jumper, allocate, wait_for_nothing, come_and_go, run_fiber}) {
        threads.push_back(repeat(work));
    }
    pthread_t fibers = threads.back().native_handle();
    std::atomic<bool> is_sending = true;
    std::thread computing([&] {
        while (is_sending) compute();
    });
    std::thread sending([&] {
        // Each signal must arrive before the next is sent, so one that is lost hangs the program.
        for (long sent = 0; !is_done;) {
            bool is_for_fibers = is_preemptive && sent % 2;
            pthread_kill(is_for_fibers ? fibers : computing.native_handle(),
                         is_for_fibers ? SIGUSR2 : SIGUSR1);
            for (sent++; signals_handled != sent && !(is_for_fibers && is_done);) usleep(100);
        }
        is_sending = false;
    });
    while (signals_handled < 1000 || has_preempted != is_preemptive) usleep(1000);
    printf("%d\n", getpid());
    fflush(stdout);
    CHECK(getchar() == EOF && feof(stdin));
    is_done = true;
    sending.join();
    computing.join();
    for (auto &thread : threads) thread.join();
    return 0;
}
