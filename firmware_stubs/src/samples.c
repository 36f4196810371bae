// Four small functions to try a link with. A kernel of the same name takes the place of one.
#include "functions.h"
#include "values.h"

static bool is_float32_of_size(const DLTensor *tensor, uint64_t size) {
    uint64_t own_size;
    return tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32 &&
           minrpc_tensor_size(tensor, &own_size) && own_size == size;
}

static PACKED_FUNCTION(sample_add) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("ttt")) return -1;
    const DLTensor *a = args[0].v_handle, *b = args[1].v_handle, *sum = args[2].v_handle;
    uint64_t size;
    if (!minrpc_tensor_size(sum, &size)) return -1;
    if (!is_float32_of_size(a, size) || !is_float32_of_size(b, size) || !is_float32_of_size(sum, size)) {
        return minrpc_fail_call("add takes three float32 tensors of one size");
    }
    // The host chooses the addresses, so they may not be aligned for a float.
    for (size_t offset = 0; offset < size; offset += sizeof(float)) {
        float left, right;
        memcpy(&left, (const uint8_t *)a->data + offset, sizeof left);
        memcpy(&right, (const uint8_t *)b->data + offset, sizeof right);
        left += right;
        memcpy((uint8_t *)sum->data + offset, &left, sizeof left);
    }
    return 0;
}

static PACKED_FUNCTION(sample_echo) {
    MAY_IGNORE_PARAMETERS;
    if (count != 1) return minrpc_fail_call("echo takes one argument");
    *result = args[0];
    *result_code = codes[0];
    return 0;
}

static PACKED_FUNCTION(sample_fail) {
    MAY_IGNORE_PARAMETERS;
    return minrpc_fail_call("sensor not ready");
}

static PACKED_FUNCTION(sample_say) {
    MAY_IGNORE_PARAMETERS;
    minrpc_log("hello from the device");
    return 0;
}

const MinrpcFunction minrpc_samples[] = {
    {"add", sample_add}, {"echo", sample_echo}, {"fail", sample_fail}, {"say", sample_say}, {NULL, NULL},
};
