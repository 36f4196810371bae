// The functions that a host can find, and their handles. A handle is the address of a constant table
// entry, so it takes no memory, lasts for ever, and needs no free.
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

// NULL if there is none of that name.
const MinrpcFunction *minrpc_find_global(const char *name);
const MinrpcFunction *minrpc_find_in_system_lib(const char *name);

// These set the last error for a handle that is not one of ours.
const MinrpcFunction *minrpc_function_of(uint64_t handle);
bool minrpc_check_module(uint64_t handle);

// runtime.RPCTimeEvaluator, and the function that it returns.
PACKED_FUNCTION(minrpc_time_evaluator);
extern const MinrpcFunction minrpc_timer;

#endif
