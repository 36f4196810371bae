// The types of TVM's packed calling convention, with the names and layout that generated kernels use.
#ifndef MINRPC_TVM_C_RUNTIME_API_H
#define MINRPC_TVM_C_RUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

#define TVM_DLL
#define TVM_WEAK __attribute__((weak))

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t DLDeviceType;
enum { kDLCPU = 1 };

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLOpaqueHandle = 3, kDLBfloat = 4 };

typedef struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;  // always NULL: tensors are compact
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    const char *data;
    size_t size;
} TVMByteArray;

// Type codes. Each names the member of TVMValue that holds the value.
enum {
    kTVMArgInt = 0,             // v_int64; so does kDLUInt, which is 1
    kTVMArgFloat = 2,           // v_float64
    kTVMOpaqueHandle = 3,       // v_handle
    kTVMNullptr = 4,            // none
    kTVMDataType = 5,           // v_type
    kDLDevice = 6,              // v_device
    kTVMDLTensorHandle = 7,     // v_handle, to a DLTensor
    kTVMObjectHandle = 8,       // v_handle
    kTVMModuleHandle = 9,       // v_handle
    kTVMPackedFuncHandle = 10,  // v_handle
    kTVMStr = 11,               // v_str
    kTVMBytes = 12,             // v_handle, to a TVMByteArray
    kTVMNDArrayHandle = 13,     // never on the wire
    kTVMArgBool = 15,           // v_int64
};

typedef union {
    int64_t v_int64;
    double v_float64;
    void *v_handle;
    const char *v_str;
    DLDataType v_type;
    DLDevice v_device;
} TVMValue;

// Sets the text of the Exception that the host gets if the running kernel returns other than 0.
void TVMAPISetLastError(const char *text);

#ifdef __cplusplus
}
#endif

#endif
