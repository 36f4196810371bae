#include "functions.h"

#include "session.h"
#include "values.h"

// Functions are numbered through the globals, the kernels and the samples, and a handle is such a number
// past FIRST_HANDLE. Each function costs a bit, which says whether its handle has been given out.
enum { SYSTEM_LIB_HANDLE = 0x8000, FIRST_HANDLE = 0x10000, MAX_FUNCTIONS = 2048, NOT_FOUND = -1 };

static uint8_t functions_given[MAX_FUNCTIONS / 8];
static bool system_lib_given;

static int find_in_library(const char *name);

static uint64_t give(int number) {
    functions_given[number / 8] |= (uint8_t)(1 << number % 8);
    return FIRST_HANDLE + (uint64_t)number;
}

static PACKED_FUNCTION(system_lib) {
    MAY_IGNORE_PARAMETERS;
    system_lib_given = true;
    result->v_int64 = SYSTEM_LIB_HANDLE;
    *result_code = kTVMModuleHandle;
    return 0;
}

static PACKED_FUNCTION(module_get_function) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("msi") && !minrpc_arguments_are("msb")) return -1;
    int number = find_in_library(args[1].v_str);
    if (number == NOT_FOUND) return 0;
    if (number >= MAX_FUNCTIONS) return minrpc_fail_call("the firmware has too many functions");
    result->v_int64 = (int64_t)give(number);
    *result_code = kTVMPackedFuncHandle;
    return 0;
}

static PACKED_FUNCTION(max_packet_size) {
    MAY_IGNORE_PARAMETERS;
    result->v_int64 = MINRPC_RX_BUFFER_SIZE - SESSION_HEADER_SIZE - sizeof(uint64_t);
    *result_code = kTVMArgInt;
    return 0;
}

static PACKED_FUNCTION(random_fill) {
    MAY_IGNORE_PARAMETERS;
    static uint32_t state = 1;
    uint64_t size;
    if (!minrpc_arguments_are("t")) return -1;
    const DLTensor *tensor = args[0].v_handle;
    if (!minrpc_tensor_size(tensor, &size)) return -1;
    uint8_t *bytes = tensor->data;
    for (size_t i = 0; i < size; i++) {
        state = state * 1664525 + 1013904223;
        bytes[i] = (uint8_t)(state >> 24);
    }
    return 0;
}

static const MinrpcFunction globals[] = {
    {"runtime.SystemLib", system_lib},
    {"ffi.SystemLib", system_lib},  // its name since TVM 0.22
    {"tvm.rpc.server.ModuleGetFunction", module_get_function},
    {"tvm.rpc.server.GetCRTMaxPacketSize", max_packet_size},
    {"runtime.RPCTimeEvaluator", minrpc_time_evaluator},
    {"tvm.contrib.random.random_fill", random_fill},
    {NULL, NULL},
};

enum { GLOBAL_COUNT = sizeof globals / sizeof *globals - 1 };

static const MinrpcFunction *function_at(int number) {
    static const MinrpcFunction *const tables[] = {globals, minrpc_kernels, minrpc_samples};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        for (const MinrpcFunction *function = tables[i]; function->name; function++) {
            if (number-- == 0) return function;
        }
    }
    return NULL;
}

// Counts `number` up past each function of the table that is not the one named.
static bool search(const MinrpcFunction *table, const char *name, int *number) {
    TVMByteArray wanted = {name, minrpc_string_size(name)};
    for (; table->name; table++, ++*number) {
        if (minrpc_bytes_are(wanted, table->name)) return true;
    }
    return false;
}

static int find_in_library(const char *name) {
    int number = GLOBAL_COUNT;
    bool found = search(minrpc_kernels, name, &number) || search(minrpc_samples, name, &number);
    return found ? number : NOT_FOUND;
}

uint64_t minrpc_give_global(const char *name) {
    int number = 0;
    return search(globals, name, &number) ? give(number) : 0;
}

TVMBackendPackedCFunc minrpc_library_function(const char *name) {
    int number = find_in_library(name);
    return number == NOT_FOUND ? NULL : function_at(number)->call;
}

TVMBackendPackedCFunc minrpc_function_of(uint64_t handle) {
    uint64_t number = handle - FIRST_HANDLE;
    if (number < MAX_FUNCTIONS && functions_given[number / 8] >> number % 8 & 1) {
        return function_at((int)number)->call;
    }
    TVMBackendPackedCFunc timer = minrpc_timer_of(handle);
    if (!timer) minrpc_fail("unknown function handle");
    return timer;
}

bool minrpc_check_module(uint64_t handle) {
    return (handle == SYSTEM_LIB_HANDLE && system_lib_given) || minrpc_fail("unknown module handle");
}
