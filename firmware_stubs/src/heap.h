// The heap, and the checks that keep the host inside the blocks that it was given.
#ifndef MINRPC_HEAP_H
#define MINRPC_HEAP_H

#include "base.h"

typedef enum { OWNER_HOST, OWNER_KERNEL } Owner;

enum { TENSOR_ALIGNMENT = 64 };  // what TVM's kernels assume

// Each of these sets the last error when it fails.
void *minrpc_heap_allocate(uint64_t size, uint64_t alignment, Owner owner);
bool minrpc_heap_free(uint64_t address, Owner owner);

// A pointer to `size` bytes at `offset` from `address`, or NULL unless all lie in one of the host's blocks.
uint8_t *minrpc_heap_range(uint64_t address, uint64_t offset, uint64_t size);

void minrpc_heap_free_workspaces(void);

#endif
