#include "base.h"

static char last_error[256];

void TVMAPISetLastError(const char *text) {
    size_t size = 0;
    for (; text && text[size] && size < sizeof last_error - 1; size++) last_error[size] = text[size];
    last_error[size] = '\0';
}

bool minrpc_fail(const char *text) {
    TVMAPISetLastError(text);
    return false;
}

int minrpc_fail_call(const char *text) {
    TVMAPISetLastError(text);
    return -1;
}

const char *minrpc_last_error(void) {
    return last_error;
}
