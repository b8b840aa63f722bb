// Usage: stalls CAUSE
#include "server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/un.h>

static pthread_mutex_t journal_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t committed;
static volatile int is_rotating;
static int descriptor;

// Like fork, but the child takes a name and ends with its parent.
static pid_t fork_as(const char *name) {
    pid_t child = fork();
    if (child == 0) prctl(PR_SET_NAME, name), prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

UNTRACED void append(void) {
    pthread_mutex_lock(&journal_lock);
    pthread_mutex_unlock(&journal_lock);
    NO_TAIL_CALL();
}

TRACED void upload(void) {
    pthread_mutex_lock(&journal_lock);
    sem_post(&ready);
    sleep_ms(DELAY_MS);
    pthread_mutex_unlock(&journal_lock);
    NO_TAIL_CALL();
}

TRACED void *archiver(void *unused) {
    upload();
    pause();
    return unused;
}

TRACED void commit(void) {
    append();
    NO_TAIL_CALL();
}

TRACED void *committer(void *unused) {
    commit();
    sem_post(&committed);
    pause();
    return unused;
}

UNTRACED void await_commit(void) { CHECK(sem_wait(&committed) == 0); }

UNTRACED void give_up_on_commit(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    CHECK(sem_timedwait(&committed, &deadline) != 0 && errno == ETIMEDOUT);
}

TRACED void *reindexer(void *unused) {
    pthread_mutex_lock(&index_lock);
    sem_post(&ready);
    append();
    return unused;
}

UNTRACED void lock_index(void) {
    pthread_mutex_lock(&index_lock);
    NO_TAIL_CALL();
}

TRACED void reopen_log(void) {
    is_rotating = 1;
    sem_post(&ready);
    sleep_ms(2 * DELAY_MS);
}

TRACED void *rotator(void *unused) {
    reopen_log();
    is_rotating = 0;
    pause();
    return unused;
}

UNTRACED void write_log(void) {
    while (is_rotating) {}
}

INLINED void checksum(void) { churn(); }

UNTRACED void verify(void) {
    FOR_CPU_MS(200) checksum();
}

UNTRACED void touch_pages(void) {
    enum { SIZE = 4 << 20 };
    char *pages = mmap(NULL, SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, SIZE, MADV_NOHUGEPAGE);
    FOR_CPU_MS(200) {
        for (int at = 0; at < SIZE; at += 4096) pages[at] = 1;
        madvise(pages, SIZE, MADV_DONTNEED);
    }
}

UNTRACED void ask_service(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event) == 0);
    // Any stop or signal would make this fail with EINTR.
    CHECK(epoll_wait(poller, &event, 1, -1) == 1);
}

static void start_service(void) {
    struct sockaddr_un address = {AF_UNIX, "service.sock"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    if (fork_as("pricing") == 0) {
        int client = accept(listener, NULL, NULL);
        CHECK(write(client, "", 1) == 1);
        sleep_ms(DELAY_MS);
        _exit(0);
    }
    char byte;
    descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(descriptor, (void *)&address, sizeof address) == 0);
    CHECK(read(descriptor, &byte, 1) == 1);
}

UNTRACED void lock_ledger(void) { CHECK(flock(open("ledger", O_RDONLY), LOCK_EX) == 0); }

UNTRACED void copy_ledger(void) { sleep_ms(DELAY_MS); }

static void start_backup(void) {
    int locked[2];
    CHECK(pipe(locked) == 0);
    if (fork_as("backup") == 0) {
        CHECK(flock(open("ledger", O_RDWR | O_CREAT, 0600), LOCK_EX) == 0);
        close(locked[1]);
        copy_ledger();
        _exit(0);
    }
    close(locked[1]);
    CHECK(read(locked[0], locked, 1) == 0);
}

UNTRACED void read_answer(void) { CHECK(read(descriptor, &(char){0}, 1) == 1); }

TRACED void run_query(void) { sleep_ms(DELAY_MS); }

static int answers[2];

TRACED void *database(void *unused) {
    sem_post(&ready);
    run_query();
    CHECK(write(answers[1], "", 1) == 1);
    pause();
    return unused;
}

static void start_database(void) {
    CHECK(pipe(answers) == 0);
    descriptor = answers[0];
    if (fork_as("innocent-3") == 0) pause();
    start_holder("database", database);
}

UNTRACED void await_output(void) {
    int out[2], errors[2];
    CHECK(pipe(out) == 0 && pipe(errors) == 0);
    if (fork() == 0) {
        close(out[0]), close(errors[0]);
        execlp("sh", "sh", "-c", "sleep 0.5; true", NULL);
    }
    close(out[1]), close(errors[1]);
    CHECK(poll((struct pollfd[]){{out[0], POLLIN}, {errors[0], POLLIN}}, 2, -1) > 0);
}

TRACED void innocent_job(void) { sleep_ms(4 * DELAY_MS - 200); }

TRACED void *innocent_worker(void *unused) {
    sem_post(&ready);
    innocent_job();
    pause();
    return unused;
}

TRACED void *poller(void *unused) {
    for (double end = clock_ms(CLOCK_MONOTONIC) + 4 * DELAY_MS; clock_ms(CLOCK_MONOTONIC) < end;) {
        sleep_ms(10);
    }
    sem_post(&committed);
    for (;;) sleep_ms(10);
    return unused;
}

UNTRACED void run_command(void) { CHECK(system("exec sleep 0.5") == 0); }

UNTRACED void sign(void) {
    FOR_CPU_MS(30) churn();
}

UNTRACED void *hog(void *unused) {
    for (;;) churn();
    return unused;
}

static void start_hog(void) {
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(sched_getcpu(), &cpu);
    CHECK(sched_setaffinity(0, sizeof cpu, &cpu) == 0);
    if (fork_as("transcoder") == 0) {
        for (int thread = 0; thread < 19; thread++) start_thread("transcoder", hog);
        hog(NULL);
    }
    sleep_ms(50);
}

UNTRACED void be_stopped(void) {
    pid_t server = getpid();
    if (fork_as("stopper") == 0) {
        sleep_ms(DELAY_MS);
        for (;;) kill(server, SIGCONT), sleep_ms(DELAY_MS);
    }
    raise(SIGSTOP);
}

TRACED void shut_down(void) {
    sleep_ms(2 * DELAY_MS);
    exit(0);
}

TRACED void usual_work(void) { churn(); }

int main(int argc, char **argv) {
    const char *cause = argv[argc - 1];
    alarm(60);
    sem_init(&committed, 0, 0);
    warm_up();
    if (strcmp(cause, "mutex") == 0) {
        start_holder("archiver", archiver);
        serve(append);
    } else if (strcmp(cause, "chain") == 0) {
        start_holder("archiver", archiver);
        start_thread("committer", committer);
        serve(await_commit);
    } else if (strcmp(cause, "timeout") == 0) {
        serve(give_up_on_commit);
    } else if (strcmp(cause, "deadlock") == 0) {
        pthread_mutex_lock(&journal_lock);
        start_holder("reindexer", reindexer);
        serve(lock_index);
    } else if (strcmp(cause, "spin") == 0) {
        start_holder("rotator", rotator);
        serve(write_log);
    } else if (strcmp(cause, "inlined") == 0) {
        serve(verify);
    } else if (strcmp(cause, "faults") == 0) {
        serve(touch_pages);
    } else if (strcmp(cause, "socket") == 0) {
        start_service();
        serve(ask_service);
    } else if (strcmp(cause, "flock") == 0) {
        start_backup();
        serve(lock_ledger);
    } else if (strcmp(cause, "pipe") == 0) {
        start_database();
        serve(read_answer);
    } else if (strcmp(cause, "output") == 0) {
        serve(await_output);
    } else if (strcmp(cause, "decoy") == 0) {
        start_holder("innocent-3", innocent_worker);
        start_thread("poller", poller);
        serve(await_commit);
    } else if (strcmp(cause, "child") == 0) {
        serve(run_command);
    } else if (strcmp(cause, "hog") == 0) {
        start_hog();
        serve(sign);
    } else if (strcmp(cause, "stop") == 0) {
        serve(be_stopped);
    } else if (strcmp(cause, "shutdown") == 0) {
        start_holder("archiver", archiver);
        serve(append);
        serve(shut_down);
    } else {
        CHECK(strcmp(cause, "nothing") == 0);
        for (int request = 0; request < 500; request++) serve(usual_work);
    }
    // The process must be there for a last look at its threads.
    usleep(100000);
    return 0;
}
