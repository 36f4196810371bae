// The functions that a host can find, and their handles. A handle is valid from when it is first given out,
// and holds no memory, so freeing it does nothing.
#ifndef MINRPC_FUNCTIONS_H
#define MINRPC_FUNCTIONS_H

#include "base.h"

#define PACKED_FUNCTION(name) \
    int name(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code, void *resource)

// Stands first in a packed function, few of which need every parameter.
#define MAY_IGNORE_PARAMETERS \
    (void)args, (void)codes, (void)count, (void)result, (void)result_code, (void)resource

// The part of the system library that every build has.
extern const MinrpcFunction minrpc_samples[];

// The handle of a global, or 0 if there is none of that name.
uint64_t minrpc_give_global(const char *name);

// A function of the system library, or NULL.
TVMBackendPackedCFunc minrpc_library_function(const char *name);

// These set the last error for a handle that was never given out.
TVMBackendPackedCFunc minrpc_function_of(uint64_t handle);
bool minrpc_check_module(uint64_t handle);

// runtime.RPCTimeEvaluator. Only the newest function that it has returned can be called; all can be freed.
PACKED_FUNCTION(minrpc_time_evaluator);
TVMBackendPackedCFunc minrpc_timer_of(uint64_t handle);
bool minrpc_was_timer(uint64_t handle);

#endif
