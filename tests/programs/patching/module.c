// A library or a plugin, whose one exported function is named by -DNAME.
static volatile int calls;

__attribute__((noinline)) static int helper(int value) { return value * 3 + calls++; }

int NAME(int value) { return helper(value) + 1; }
