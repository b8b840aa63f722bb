// Each hook keeps every register and errno: on its fast path, when tracing is off, on the first event of
// a forked child, which opens a registry and a ring, and on the first from a new region of stacks.
//@ group core
//@ configs gcc-pg
//@ flags -mxsave
//@ env GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512VL,-AVX512F
//@ stderr
//@ count leaf 1
#include "case.h"

#include <cpuid.h>
#include <sys/mman.h>

void __fentry__(void), __return__(void);
void __cyg_profile_func_enter(void *, void *), __cyg_profile_func_exit(void *, void *);

// xsave's area for the x87, SSE, AVX and AVX-512 registers.
enum { COMPONENTS = 0xe7, XMM = 160, XMM_BYTES = 256, IN_USE = 512, EXTENDED = 576 };

struct registers {
    _Alignas(64) unsigned char vector[4096];
    long general[15];
};

__attribute__((used)) static struct registers before, after;
__attribute__((used)) static void *hook, *own_stack, *hook_stack;

void call_hook(void);
__asm__(".macro EACH_REGISTER action\n"
        ".set at, 4096\n"
        ".irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "\\action \\name\n"
        ".set at, at + 8\n"
        ".endr\n"
        ".endm\n"
        ".macro LOAD name; mov before + at(%rip), %\\name; .endm\n"
        ".macro STORE name; mov %\\name, after + at(%rip); .endm\n"
        ".macro VECTORS action, area; mov $0xe7, %eax; xor %edx, %edx; \\action \\area(%rip); .endm\n"
        ".text\n"
        "call_hook:\n"
        ".irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
        "mov %rsp, own_stack(%rip); mov hook_stack(%rip), %rsp\n"
        "VECTORS xrstor, before; EACH_REGISTER LOAD\n"
        "call *hook(%rip)\n"
        "EACH_REGISTER STORE; VECTORS xsave, after\n"
        "mov own_stack(%rip), %rsp\n"
        ".irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
        "ret\n");

UNTRACED void fill(unsigned char *bytes, size_t count) {
    while (count--) *bytes++ = rand() | 1;
}

UNTRACED void try_hook(void) {
    unsigned enabled, size, offset, unused;
    __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    __builtin_ia32_xsave(before.vector, COMPONENTS);
    before.vector[IN_USE] = enabled & COMPONENTS;
    after = before;
    fill(before.vector + XMM, XMM_BYTES);
    for (int component = 2; component < 8; component++) {
        __cpuid_count(0xd, component, size, offset, unused, unused);
        if (enabled & COMPONENTS & 1 << component) fill(before.vector + offset, size);
    }
    fill((unsigned char *)before.general, sizeof before.general);
    errno = EDOM;
    call_hook();
    CHECK(errno == EDOM);
    CHECK(memcmp(before.general, after.general, sizeof before.general) == 0);
    CHECK(memcmp(before.vector, after.vector, XMM + XMM_BYTES) == 0);
    CHECK(memcmp(before.vector + EXTENDED, after.vector + EXTENDED, 4096 - EXTENDED) == 0);
}

UNTRACED void move_stack(unsigned long region) {
    enum { SIZE = 64 * 1024 };
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    char *memory = mmap((void *)(region << 40), SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    hook_stack = memory + SIZE - 8 * region;
}

TRACED void leaf(void) { WORK(); }

UNTRACED int main(void) {
    void *hooks[] = {__fentry__, __return__, __cyg_profile_func_enter, __cyg_profile_func_exit};
    leaf();
    for (int which = 0; which < 4; which++) {
        hook = hooks[which];
        pid_t child = fork();
        if (child == 0) {
            for (int region = 1; region <= 2; region++) {
                move_stack(region);
                try_hook();
                try_hook();
            }
            funtrace_disable_tracing();
            try_hook();
            _exit(0);
        }
        await_child(child, 0);
    }
    snapshot();
    return 0;
}
