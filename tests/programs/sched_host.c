// Does what a thread of ours could get in the way of, and checks that it did not.
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <funtrace.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

int capset(cap_user_header_t, cap_user_data_t);

static volatile int sink;

__attribute__((noinline)) void nap(void) { usleep(20000); sink++; }

// Prints the entries of a folder of /proc, or the lines of their status that begin with `key`.
static void list(const char* folder, const char* key) {
    DIR* directory = opendir(folder);
    for (struct dirent* entry; (entry = readdir(directory));) {
        if (entry->d_name[0] == '.') continue;
        char text[512];
        snprintf(text, sizeof text, "%s/%s/status", folder, entry->d_name);
        FILE* status = key ? fopen(text, "r") : NULL;
        if (!key) puts(entry->d_name);
        while (status && fgets(text, sizeof text, status))
            if (!strncmp(text, key, strlen(key))) fputs(text, stdout);
    }
}

int main(int argc, char** argv) {
    assert(argc == 2 && __libc_single_threaded);
    if (!strcmp(argv[1], "threads")) list("/proc/self/task", "Name:");
    if (!strcmp(argv[1], "descriptors")) {
        list("/proc/self/fd", NULL);
        closefrom(3);
    }
    if (!strcmp(argv[1], "setuid")) {
        assert(seteuid(1234) == 0 && seteuid(0) == 0);
        assert(setgroups(1, &(gid_t){77}) == 0 && setgid(1234) == 0 && setuid(1234) == 0);
        const char* keys[] = {"Uid:", "Gid:", "Groups:", "CapPrm:"};
        for (int i = 0; i < 4; i++) list("/proc/self/task", keys[i]);
    }
    if (!strcmp(argv[1], "capset")) {
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
        struct __user_cap_data_struct none[2] = {0};
        assert(capset(&header, none) == 0);
        list("/proc/self/task", "CapPrm:");
    }
    if (!strcmp(argv[1], "maps")) {
        FILE* maps = fopen("/proc/self/maps", "r");
        for (char line[512]; fgets(line, sizeof line, maps);) fputs(line, stdout);
    }
    if (!strcmp(argv[1], "raw-unshare")) printf("%ld\n", syscall(SYS_unshare, CLONE_NEWUSER));
    if (!strcmp(argv[1], "unshare")) printf("%d\n", unshare(CLONE_NEWUSER));
    if (!strcmp(argv[1], "exit")) syscall(SYS_exit, 7);
    nap();
    funtrace_pause_and_write_current_snapshot();
    return 0;
}
