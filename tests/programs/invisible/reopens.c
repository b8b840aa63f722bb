// `reopens [FILE]` gives descriptor 2 to a data file, if one is named, and then causes a warning.
#include <assert.h>
#include <fcntl.h>
#include <funtrace.h>
#include <unistd.h>

int main(int argc, char** argv) {
    if (argc > 1) {
        close(2);
        // The new file may get the inode of the old stderr.
        unlink("log");
        assert(creat(argv[1], 0600) == 2);
    }
    funtrace_write_snapshot("no/such/folder", funtrace_pause_and_get_snapshot());
    return 0;
}
