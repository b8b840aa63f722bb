// Exits with 0 if the kernel gives this user perf's context-switch records, and otherwise says why.
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof attributes,
        .config = PERF_COUNT_SW_DUMMY,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .context_switch = 1,
    };
    int event = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    if (event < 0) {
        perror("perf_event_open");
        return 1;
    }
    if (mmap(NULL, 2 * getpagesize(), PROT_READ, MAP_SHARED, event, 0) == MAP_FAILED) {
        perror("mmap of a perf event");
        return 1;
    }
    return 0;
}
