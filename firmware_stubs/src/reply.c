#include "reply.h"

#include "frame.h"
#include "session.h"
#include "values.h"

// A reply is a short head, built here, and then perhaps data that is streamed from where it lies.
typedef struct {
    uint8_t bytes[56 + 8 * MAX_DIMENSIONS];  // the longest is that of a tagged tensor
    size_t size;
} Head;

static void append(Head *head, const void *data, size_t size) {
    memcpy(head->bytes + head->size, data, size);
    head->size += size;
}

static void append_i32(Head *head, int32_t number) {
    append(head, &number, sizeof number);
}

static void append_u64(Head *head, uint64_t number) {
    append(head, &number, sizeof number);
}

static void begin(Head *head, int32_t packet_code) {
    head->size = 0;
    append_i32(head, packet_code);
}

static void begin_single_value(Head *head, int32_t packet_code, int32_t type_code) {
    begin(head, packet_code);
    append_i32(head, 1);
    append_i32(head, type_code);
}

static void begin_tagged_return(Head *head, int32_t tag, int32_t type_code) {
    begin(head, CODE_RETURN);
    append_i32(head, 2);
    append_i32(head, kTVMArgInt);
    append_i32(head, type_code);
    append_u64(head, (uint64_t)tag);
}

static bool send_reply(const Head *head, const void *data, size_t size) {
    uint64_t length = head->size + size;
    minrpc_session_begin_packet(sizeof length + (size_t)length);
    minrpc_frame_write(&length, sizeof length);
    minrpc_frame_write(head->bytes, head->size);
    minrpc_frame_write(data, size);
    minrpc_frame_end();
    return true;
}

static bool send_with_bytes(Head *head, const char *data, size_t size) {
    append_u64(head, size);
    return send_reply(head, data, size);
}

static bool send_with_tensor(Head *head, const DLTensor *tensor) {
    if (tensor->ndim < 0 || tensor->ndim > MAX_DIMENSIONS) return minrpc_fail("too many dimensions");
    append_u64(head, (uintptr_t)tensor->data);
    append(head, &tensor->device, sizeof tensor->device);
    append_i32(head, tensor->ndim);
    append(head, &tensor->dtype, sizeof tensor->dtype);
    for (int i = 0; i < tensor->ndim; i++) append_u64(head, (uint64_t)tensor->shape[i]);
    append_u64(head, tensor->byte_offset);
    return send_reply(head, NULL, 0);
}

bool minrpc_reply_void(void) {
    Head head;
    begin_single_value(&head, CODE_RETURN, kTVMNullptr);
    return send_reply(&head, NULL, 0);
}

static bool send_number(int32_t type_code, uint64_t number) {
    Head head;
    begin_single_value(&head, CODE_RETURN, type_code);
    append_u64(&head, number);
    return send_reply(&head, NULL, 0);
}

bool minrpc_reply_int(int64_t number) {
    return send_number(kTVMArgInt, (uint64_t)number);
}

bool minrpc_reply_handle(uint64_t handle) {
    return send_number(kTVMOpaqueHandle, handle);
}

bool minrpc_reply_copy(const uint8_t *data, size_t size) {
    Head head;
    begin(&head, CODE_COPY_ACK);
    return send_reply(&head, data, size);
}

bool minrpc_reply_exception(const char *text) {
    Head head;
    begin_single_value(&head, CODE_EXCEPTION, kTVMStr);
    return send_with_bytes(&head, text, minrpc_text_size(text));
}

bool minrpc_reply_result(int code, TVMValue value) {
    Head head;
    bool opaque = code == kTVMObjectHandle || code == kTVMModuleHandle || code == kTVMPackedFuncHandle;
    begin_tagged_return(&head, code, opaque ? kTVMOpaqueHandle : code);
    switch (code) {
    case kTVMNullptr:
        break;
    case kTVMArgInt:
    case kDLUInt:
    case kTVMArgFloat:
    case kTVMOpaqueHandle:
    case kDLDevice:
    case kTVMObjectHandle:
    case kTVMModuleHandle:
    case kTVMPackedFuncHandle:
    case kTVMArgBool:
        append(&head, &value, sizeof value);
        break;
    case kTVMDataType:
        append(&head, &value.v_type, sizeof value.v_type);
        append_i32(&head, 0);
        break;
    case kTVMDLTensorHandle:
        return send_with_tensor(&head, value.v_handle);
    case kTVMStr:
        return send_with_bytes(&head, value.v_str, minrpc_string_size(value.v_str));
    case kTVMBytes: {
        const TVMByteArray *bytes = value.v_handle;
        return send_with_bytes(&head, bytes->data, bytes->size);
    }
    default:
        return minrpc_fail("the function's result has a type that cannot be sent");
    }
    return send_reply(&head, NULL, 0);
}
