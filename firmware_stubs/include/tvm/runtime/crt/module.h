// Lets the registry file that TVM generates beside its kernels compile. The server does not use it.
#ifndef MINRPC_TVM_CRT_MODULE_H
#define MINRPC_TVM_CRT_MODULE_H

#include <tvm/runtime/c_backend_api.h>

typedef struct {
    const char *names;
    const TVMBackendPackedCFunc *funcs;
} TVMFuncRegistry;

typedef struct {
    const TVMFuncRegistry *registry;
} TVMModule;

#endif
