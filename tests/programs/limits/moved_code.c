// A preloaded library that does what helpers for huge pages do: it replaces the executable's code
// with a copy, in anonymous memory or, with IN_FILE, in a file of its own.
#define _GNU_SOURCE
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void move(char *code, size_t size) {
    int file = getenv("IN_FILE") ? memfd_create("huge", 0) : -1;
    if (file >= 0 && ftruncate(file, size) != 0) abort();
    int kind = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, kind, file, 0);
    memcpy(copy, code, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code) != code) abort();
}

static int move_executable(struct dl_phdr_info *module, size_t size, void *unused) {
    for (int index = 0; index < module->dlpi_phnum; index++) {
        ElfW(Phdr) segment = module->dlpi_phdr[index];
        size_t start = module->dlpi_addr + segment.p_vaddr, in_page = start % 4096;
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X)
            move((char *)(start - in_page), in_page + segment.p_memsz);
    }
    return 1;
}

__attribute__((constructor)) static void start(void) { dl_iterate_phdr(move_executable, NULL); }
