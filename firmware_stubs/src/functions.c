#include "functions.h"

#include "session.h"
#include "values.h"

static const char system_lib_module;  // only its address matters

static PACKED_FUNCTION(system_lib) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("")) return -1;
    result->v_int64 = (int64_t)(uintptr_t)&system_lib_module;
    *result_code = kTVMModuleHandle;
    return 0;
}

static PACKED_FUNCTION(module_get_function) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("msi") && !minrpc_arguments_are("msb")) return -1;
    const MinrpcFunction *function = minrpc_find_in_system_lib(args[1].v_str);
    if (function) {
        result->v_int64 = (int64_t)(uintptr_t)function;
        *result_code = kTVMPackedFuncHandle;
    }
    return 0;
}

static PACKED_FUNCTION(max_packet_size) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("")) return -1;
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
    {"tvm.rpc.server.ModuleGetFunction", module_get_function},
    {"tvm.rpc.server.GetCRTMaxPacketSize", max_packet_size},
    {"runtime.RPCTimeEvaluator", minrpc_time_evaluator},
    {"tvm.contrib.random.random_fill", random_fill},
    {NULL, NULL},
};

static const MinrpcFunction *find(const MinrpcFunction *table, const char *name) {
    size_t size = minrpc_string_size(name);
    for (; table->name; table++) {
        if (minrpc_text_size(table->name) == size && memcmp(table->name, name, size) == 0) return table;
    }
    return NULL;
}

const MinrpcFunction *minrpc_find_global(const char *name) {
    return find(globals, name);
}

const MinrpcFunction *minrpc_find_in_system_lib(const char *name) {
    const MinrpcFunction *kernel = find(minrpc_kernels, name);
    return kernel ? kernel : find(minrpc_samples, name);
}

const MinrpcFunction *minrpc_function_of(uint64_t handle) {
    static const MinrpcFunction *const tables[] = {globals, minrpc_samples, minrpc_kernels};
    if (handle == (uintptr_t)&minrpc_timer) return &minrpc_timer;
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        for (const MinrpcFunction *function = tables[i]; function->name; function++) {
            if (handle == (uintptr_t)function) return function;
        }
    }
    minrpc_fail("unknown function handle");
    return NULL;
}

bool minrpc_check_module(uint64_t handle) {
    return handle == (uintptr_t)&system_lib_module || minrpc_fail("unknown module handle");
}
