#include "values.h"

#include "heap.h"

Arguments minrpc_arguments;

static uint8_t *take(Reader *reader, uint64_t size) {
    if (size > reader->left) {
        minrpc_fail("the packet is shorter than its contents");
        return NULL;
    }
    uint8_t *bytes = reader->next;
    reader->next += (size_t)size;
    reader->left -= (size_t)size;
    return bytes;
}

bool minrpc_read(Reader *reader, void *target, size_t size) {
    const uint8_t *bytes = take(reader, size);
    if (bytes) memcpy(target, bytes, size);
    return bytes != NULL;
}

bool minrpc_read_bytes(Reader *reader, TVMByteArray *bytes) {
    uint64_t size;
    if (!minrpc_read(reader, &size, sizeof size)) return false;
    *bytes = (TVMByteArray){(const char *)take(reader, size), (size_t)size};
    return bytes->data != NULL;
}

static bool read_string(Reader *reader, TVMByteArray *string) {
    if (!minrpc_read_bytes(reader, string)) return false;
    // The text moves back a byte, onto its own length field, to make room for a terminator.
    char *text = (char *)reader->next - string->size - 1;
    memmove(text, string->data, string->size);
    text[string->size] = '\0';
    string->data = text;
    return true;
}

bool minrpc_read_tensor(Reader *reader, Tensor *tensor) {
    DLTensor *dl = &tensor->dl;
    *dl = (DLTensor){.shape = tensor->shape};
    if (!minrpc_read(reader, &tensor->address, sizeof tensor->address) ||
        !minrpc_read(reader, &dl->device, sizeof dl->device) ||
        !minrpc_read(reader, &dl->ndim, sizeof dl->ndim) ||
        !minrpc_read(reader, &dl->dtype, sizeof dl->dtype)) {
        return false;
    }
    if (dl->ndim < 0 || dl->ndim > MAX_DIMENSIONS) return minrpc_fail("a tensor has 0 to 8 dimensions");
    return minrpc_read(reader, tensor->shape, (size_t)dl->ndim * sizeof *tensor->shape) &&
           minrpc_read(reader, &tensor->offset, sizeof tensor->offset);
}

bool minrpc_read_end(const Reader *reader) {
    return reader->left == 0 || minrpc_fail("the packet is longer than its contents");
}

static bool read_argument(Reader *reader, int index) {
    TVMValue *value = &minrpc_arguments.values[index];
    Tensor *tensor = &minrpc_arguments.details[index].tensor;
    TVMByteArray *bytes = &minrpc_arguments.details[index].bytes;
    switch (minrpc_arguments.codes[index]) {
    case kTVMNullptr:
        value->v_int64 = 0;
        return true;
    case kTVMArgInt:
    case kDLUInt:
    case kTVMArgFloat:
    case kTVMOpaqueHandle:
    case kTVMDataType:
    case kDLDevice:
    case kTVMModuleHandle:
    case kTVMPackedFuncHandle:
        return minrpc_read(reader, value, sizeof *value);
    case kTVMArgBool:
        if (!minrpc_read(reader, value, sizeof *value)) return false;
        value->v_int64 = value->v_int64 != 0;
        return true;
    case kTVMObjectHandle:  // after a type index
        return take(reader, sizeof(uint32_t)) && minrpc_read(reader, value, sizeof *value);
    case kTVMDLTensorHandle:
        value->v_handle = &tensor->dl;
        return minrpc_read_tensor(reader, tensor);
    case kTVMBytes:
        value->v_handle = bytes;
        return minrpc_read_bytes(reader, bytes);
    case kTVMStr:
        if (!read_string(reader, bytes)) return false;
        value->v_str = bytes->data;
        return true;
    default:
        return minrpc_fail("unknown type code");
    }
}

bool minrpc_read_arguments(Reader *reader) {
    int32_t count;
    minrpc_arguments.count = 0;
    if (!minrpc_read(reader, &count, sizeof count)) return false;
    if (count < 0 || count > MAX_ARGUMENTS) return minrpc_fail("a call has 0 to 32 arguments");
    for (int i = 0; i < count; i++) {
        int32_t code;
        if (!minrpc_read(reader, &code, sizeof code)) return false;
        minrpc_arguments.codes[i] = code;
    }
    for (int i = 0; i < count; i++) {
        if (!read_argument(reader, i)) return false;
    }
    minrpc_arguments.count = count;
    return minrpc_read_end(reader);
}

bool minrpc_arguments_are(const char *signature) {
    static const char letters[] = {
        [kTVMArgInt] = 'i',       [kTVMOpaqueHandle] = 'h', [kTVMNullptr] = 'n',
        [kTVMDataType] = 'y',     [kDLDevice] = 'd',        [kTVMDLTensorHandle] = 't',
        [kTVMModuleHandle] = 'm', [kTVMStr] = 's',          [kTVMArgBool] = 'b',
    };
    bool same = minrpc_text_size(signature) == (size_t)minrpc_arguments.count;
    for (int i = 0; same && signature[i]; i++) same = letters[minrpc_arguments.codes[i]] == signature[i];
    return same || minrpc_fail("wrong number or types of arguments");
}

size_t minrpc_string_size(const char *string) {
    for (int i = 0; i < minrpc_arguments.count; i++) {
        const TVMByteArray *sent = &minrpc_arguments.details[i].bytes;
        if (minrpc_arguments.codes[i] == kTVMStr && sent->data == string) return sent->size;
    }
    return minrpc_text_size(string);
}

bool minrpc_bytes_are(TVMByteArray bytes, const char *text) {
    return bytes.size == minrpc_text_size(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

bool minrpc_check_device(DLDevice device) {
    return (device.device_type == kDLCPU && device.device_id == 0) || minrpc_fail("the only device is CPU 0");
}

bool minrpc_tensor_size(const DLTensor *tensor, uint64_t *size) {
    uint64_t total = ((uint32_t)tensor->dtype.bits * tensor->dtype.lanes + 7) / 8;
    for (int i = 0; i < tensor->ndim; i++) {
        if (tensor->shape[i] < 0) return minrpc_fail("a tensor has a negative dimension");
        uint64_t extent = (uint64_t)tensor->shape[i];
        // No heap holds the largest size, so a product that would wrap stays there.
        total = extent && total > UINT64_MAX / extent ? UINT64_MAX : total * extent;
    }
    *size = total;
    return true;
}

uint8_t *minrpc_tensor_bytes(const Tensor *tensor, uint64_t size) {
    if (!minrpc_check_device(tensor->dl.device)) return NULL;
    return minrpc_heap_range(tensor->address, tensor->offset, size);
}
