// Two bugs in one function, for the tests of `fuzz --known`. They mend one by changing its line.
#include <minrpc.h>

int pick(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code, void *resource) {
    if (count != 1 || codes[0] != kDLInt) return -1;
    if (args[0].v_int64 == 1) *(volatile int *)0x70000000 = 1; // first
    if (args[0].v_int64 == 2) *(volatile char *)0x70000100 = 2; // second
    return 0;
}
