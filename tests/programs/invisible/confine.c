// `confine RULE LIST COMMAND...` runs a command under a seccomp filter, as systemd does.
#include "filter.h"

int main(int argc, char** argv) {
    install_filter("prctl", argv[1], argv[2]);
    execvp(argv[3], argv + 3);
    return 127;
}
