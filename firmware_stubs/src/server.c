// Serves packets. Each handler reads and checks the whole of its request before it changes anything, and
// either replies or returns false with the last error set.
#include "functions.h"
#include "heap.h"
#include "reply.h"
#include "session.h"
#include "values.h"

static TVMValue *const args = minrpc_arguments.values;

static Tensor *tensor_argument(int index) {
    return &minrpc_arguments.details[index].tensor;
}

static bool read_signature(Reader *reader, const char *signature) {
    return minrpc_read_arguments(reader) && minrpc_arguments_are(signature);
}

static bool shut_down(Reader *reader) {
    if (!minrpc_read_end(reader)) return false;
    minrpc_session_end();
    return true;
}

static bool init_server(Reader *reader) {
    TVMByteArray version;
    return minrpc_read_bytes(reader, &version) && read_signature(reader, "") && minrpc_reply_void();
}

static bool check_handle(int64_t code, uint64_t handle) {
    if (code == kTVMModuleHandle) return minrpc_check_module(handle);
    if (code == kTVMPackedFuncHandle) return minrpc_function_of(handle) != NULL;
    return minrpc_fail("the device gives out no handle of that type");
}

static bool bind_tensor(Tensor *tensor) {
    uint64_t size;
    if (!minrpc_tensor_size(&tensor->dl, &size)) return false;
    tensor->dl.data = minrpc_tensor_bytes(tensor, size);
    tensor->dl.byte_offset = 0;  // it is in `data` now, and generated kernels take no other
    return tensor->dl.data != NULL;
}

// After this, a function can trust the tensors and the handles that it is given.
static bool bind_arguments(void) {
    for (int i = 0; i < minrpc_arguments.count; i++) {
        int code = minrpc_arguments.codes[i];
        bool is_handle = code == kTVMObjectHandle || code == kTVMModuleHandle || code == kTVMPackedFuncHandle;
        if (is_handle && !check_handle(code, (uint64_t)args[i].v_int64)) return false;
        if (code == kTVMDLTensorHandle && !bind_tensor(tensor_argument(i))) return false;
    }
    return true;
}

static bool call_function(Reader *reader) {
    uint64_t handle;
    if (!minrpc_read(reader, &handle, sizeof handle) || !minrpc_read_arguments(reader)) return false;
    const MinrpcFunction *function = minrpc_function_of(handle);
    if (!function || !bind_arguments()) return false;

    TVMValue result = {.v_int64 = 0};
    int result_code = kTVMNullptr;
    TVMAPISetLastError("the function failed, and did not say why");
    int status = function->call(args, minrpc_arguments.codes, minrpc_arguments.count, &result, &result_code, NULL);
    bool replied = status == 0 && minrpc_reply_result(result_code, result);
    minrpc_heap_free_workspaces();
    return replied;
}

static bool copy_from_remote(Reader *reader) {
    Tensor source;
    uint64_t size;
    if (!minrpc_read_tensor(reader, &source) || !minrpc_read(reader, &size, sizeof size)) return false;
    if (!minrpc_read_end(reader)) return false;
    const uint8_t *bytes = minrpc_tensor_bytes(&source, size);
    return bytes && minrpc_reply_copy(bytes, (size_t)size);
}

static bool copy_to_remote(Reader *reader) {
    Tensor target;
    TVMByteArray data;
    if (!minrpc_read_tensor(reader, &target) || !minrpc_read_bytes(reader, &data)) return false;
    if (!minrpc_read_end(reader)) return false;
    uint8_t *bytes = minrpc_tensor_bytes(&target, data.size);
    if (!bytes) return false;
    memcpy(bytes, data.data, data.size);
    return minrpc_reply_void();
}

static bool copy_among_remote(Reader *reader) {
    if (!read_signature(reader, "tth")) return false;
    Tensor *source = tensor_argument(0), *target = tensor_argument(1);
    uint64_t size, target_size;
    if (!minrpc_tensor_size(&source->dl, &size) || !minrpc_tensor_size(&target->dl, &target_size)) return false;
    if (size != target_size) return minrpc_fail("the tensors differ in size");
    if (!bind_arguments()) return false;
    memmove(target->dl.data, source->dl.data, (size_t)size);
    return minrpc_reply_void();
}

static bool get_global_function(Reader *reader) {
    return read_signature(reader, "s") && minrpc_reply_handle((uintptr_t)minrpc_find_global(args[0].v_str));
}

static bool free_handle(Reader *reader) {
    if (!read_signature(reader, "hi")) return false;
    return check_handle(args[1].v_int64, (uint64_t)args[0].v_int64) && minrpc_reply_void();
}

static bool allocate(DLDevice device, uint64_t size, uint64_t alignment) {
    if (!minrpc_check_device(device)) return false;
    void *data = minrpc_heap_allocate(size, alignment, OWNER_HOST);
    return data && minrpc_reply_handle((uintptr_t)data);
}

static bool allocate_data(Reader *reader) {
    if (!read_signature(reader, "diiy")) return false;
    return allocate(args[0].v_device, (uint64_t)args[1].v_int64, (uint64_t)args[2].v_int64);
}

static bool allocate_tensor(Reader *reader) {
    if (!minrpc_read_arguments(reader)) return false;
    if (!minrpc_arguments_are("tn") && !minrpc_arguments_are("ts")) return false;
    const DLTensor *tensor = args[0].v_handle;
    uint64_t size;
    return minrpc_tensor_size(tensor, &size) && allocate(tensor->device, size, DEFAULT_ALIGNMENT);
}

static bool free_data(Reader *reader) {
    if (!read_signature(reader, "dh") || !minrpc_check_device(args[0].v_device)) return false;
    return minrpc_heap_free((uint64_t)args[1].v_int64, OWNER_HOST) && minrpc_reply_void();
}

static bool serve(Reader *reader) {
    uint64_t length;
    int32_t code;
    if (!minrpc_read(reader, &length, sizeof length)) return false;
    if (length == 0) return true;  // an empty packet has no reply
    if (length != reader->left) return minrpc_fail("the packet's length field is wrong");
    if (!minrpc_read(reader, &code, sizeof code)) return false;
    switch (code) {
    case CODE_SHUTDOWN:
        return shut_down(reader);
    case CODE_INIT_SERVER:
        return init_server(reader);
    case CODE_CALL_FUNC:
        return call_function(reader);
    case CODE_COPY_FROM_REMOTE:
        return copy_from_remote(reader);
    case CODE_COPY_TO_REMOTE:
        return copy_to_remote(reader);
    case CODE_COPY_AMONG_REMOTE:
        return copy_among_remote(reader);
    case CODE_GET_GLOBAL_FUNC:
        return get_global_function(reader);
    case CODE_FREE_HANDLE:
        return free_handle(reader);
    case CODE_DEV_ALLOC_DATA:
        return allocate_data(reader);
    case CODE_DEV_ALLOC_DATA_WITH_SCOPE:
        return allocate_tensor(reader);
    case CODE_DEV_FREE_DATA:
        return free_data(reader);
    // Every request is finished before its reply, so there is only the null stream, and it is always idle.
    case CODE_DEV_CREATE_STREAM:
        return read_signature(reader, "d") && minrpc_reply_handle(0);
    case CODE_DEV_STREAM_SYNC:
    case CODE_DEV_FREE_STREAM:
    case CODE_DEV_SET_STREAM:
        return read_signature(reader, "dh") && minrpc_reply_void();
    default:
        return minrpc_fail("the device does not serve that packet code");
    }
}

void minrpc_on_packet(uint8_t *packet, size_t size) {
    Reader reader = {packet, size};
    if (!serve(&reader)) minrpc_reply_exception(minrpc_last_error());
}
