// Kernels for the pages' tests: one with lines that no request reaches, and two with a bug each.
#include <minrpc.h>

#define KERNEL(name) \
    int name(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code, void *resource)
#define UNUSED (void)args, (void)codes, (void)count, (void)result, (void)result_code, (void)resource

static volatile int armed, level;

KERNEL(guarded) {
    UNUSED;
    if (armed) {
        level = 1;  // never
        armed = 0;  // never
    }
    level += 2;
    if (armed > 1) {
        level = 3;  // never
    }
    return 0;
}

KERNEL(traps) {
    UNUSED;
    __builtin_trap();
}

KERNEL(spins) {
    UNUSED;
    while (!armed) {
    }
    return 0;
}
