// What every part of the server uses.
#ifndef MINRPC_BASE_H
#define MINRPC_BASE_H

#include <minrpc.h>
#include <stdbool.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Numbers and tensors are copied to the wire as they are, so the CPU must be little-endian"
#endif

// Compilers need these even where there is no <string.h>, so every toolchain has them.
void *memcpy(void *restrict target, const void *restrict source, size_t size);
void *memmove(void *target, const void *source, size_t size);
int memcmp(const void *left, const void *right, size_t size);

static inline size_t minrpc_text_size(const char *text) {
    size_t size = 0;
    while (text[size]) size++;
    return size;
}

// Sets the text of the coming Exception, and returns false.
bool minrpc_fail(const char *text);

// The same for a packed function, which fails by returning -1.
int minrpc_fail_call(const char *text);

const char *minrpc_last_error(void);

#endif
