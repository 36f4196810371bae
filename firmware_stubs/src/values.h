// Reads the values of a packet, in place and never past its end.
#ifndef MINRPC_VALUES_H
#define MINRPC_VALUES_H

#include "base.h"

enum { MAX_ARGUMENTS = 32, MAX_DIMENSIONS = 8 };

typedef struct {
    uint8_t *next;
    size_t left;
} Reader;

// A tensor as the host describes it. `dl.data` stays NULL until the range has been checked. Then it includes
// the offset, because generated kernels do not look at `dl.byte_offset`.
typedef struct {
    DLTensor dl;
    uint64_t address;
    uint64_t offset;
    int64_t shape[MAX_DIMENSIONS];
} Tensor;

// A sequence. A handle keeps all its 64 bits in v_int64, so that a 32-bit CPU can refuse one too wide.
typedef struct {
    int count;
    int codes[MAX_ARGUMENTS];
    TVMValue values[MAX_ARGUMENTS];
    union {
        Tensor tensor;
        TVMByteArray bytes;  // of a string too
    } details[MAX_ARGUMENTS];
} Arguments;

// Those of the request that is being served. They are too large for a small stack.
extern Arguments minrpc_arguments;

// Whatever returns false or NULL here has set the last error.
bool minrpc_read(Reader *reader, void *target, size_t size);
bool minrpc_read_bytes(Reader *reader, TVMByteArray *bytes);
bool minrpc_read_tensor(Reader *reader, Tensor *tensor);
bool minrpc_read_end(const Reader *reader);

// Reads the sequence that ends a packet into minrpc_arguments.
bool minrpc_read_arguments(Reader *reader);

// Whether the arguments have these types, a letter each: int, handle, null, dtype (y), device, tensor,
// module, string, bool.
bool minrpc_arguments_are(const char *signature);

// The size of a string. One that the host sent may hold a zero byte.
size_t minrpc_string_size(const char *string);

bool minrpc_bytes_are(TVMByteArray bytes, const char *text);

bool minrpc_check_device(DLDevice device);
bool minrpc_tensor_size(const DLTensor *tensor, uint64_t *size);

// The first `size` bytes of a tensor, if they lie in a live block.
uint8_t *minrpc_tensor_bytes(const Tensor *tensor, uint64_t size);

#endif
