// Zig has no C library for bare metal. This is the part of <string.h> that its runtime defines.
#ifndef MINRPC_STRING_H
#define MINRPC_STRING_H

#include <stddef.h>

void *memcpy(void *restrict target, const void *restrict source, size_t size);
void *memmove(void *target, const void *source, size_t size);
void *memset(void *target, int byte, size_t size);
int memcmp(const void *left, const void *right, size_t size);
size_t strlen(const char *text);

#endif
