// What a kernel looks like, and the scratch memory that it may ask for.
#ifndef MINRPC_TVM_C_BACKEND_API_H
#define MINRPC_TVM_C_BACKEND_API_H

#include <tvm/runtime/c_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// Returns 0 on success. The result is null unless the kernel sets one.
typedef int (*TVMBackendPackedCFunc)(TVMValue *args, int *codes, int count, TVMValue *result,
                                     int *result_code, void *resource);

// Memory from the heap, or NULL. The server frees whatever a kernel still holds once it has replied.
void *TVMBackendAllocWorkspace(int device_type, int device_id, uint64_t size, int dtype, int bits);
int TVMBackendFreeWorkspace(int device_type, int device_id, void *workspace);

#ifdef __cplusplus
}
#endif

#endif
