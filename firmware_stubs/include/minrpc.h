// A minRPC server for microcontrollers: what an application calls, and what it supplies.
#ifndef MINRPC_H
#define MINRPC_H

#include <stddef.h>
#include <stdint.h>
#include <tvm/runtime/c_backend_api.h>

// The largest frame payload that is served.
#ifndef MINRPC_RX_BUFFER_SIZE
#define MINRPC_RX_BUFFER_SIZE 65536
#endif

// The memory that tensors and the kernels' workspaces share.
#ifndef MINRPC_HEAP_SIZE
#define MINRPC_HEAP_SIZE 524288
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;
    TVMBackendPackedCFunc call;
} MinrpcFunction;

// The server is not reentrant: call these from one thread, and never from an interrupt handler.

// Tells the host that the device has started. Call it once, when the port can write.
void minrpc_start(void);

// Takes the next byte from the host. The last byte of a request runs it and writes the reply.
void minrpc_receive(uint8_t byte);

// Sends a line of text to the host's log. Kernels may call it.
void minrpc_log(const char *text);

// Supplied by the port: sends all of the bytes before it returns.
void minrpc_port_write(const uint8_t *bytes, size_t size);

// Supplied by the port: a clock that never goes back. It is read only to time a function.
uint64_t minrpc_port_nanoseconds(void);

// Supplied by the application: its part of the system library, ended by an entry with no name.
extern const MinrpcFunction minrpc_kernels[];

#ifdef __cplusplus
}
#endif

#endif
