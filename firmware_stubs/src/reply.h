// Packet codes, and the replies that the server sends.
#ifndef MINRPC_REPLY_H
#define MINRPC_REPLY_H

#include "base.h"

enum {
    CODE_SHUTDOWN = 1,
    CODE_INIT_SERVER = 2,
    CODE_CALL_FUNC = 3,
    CODE_RETURN = 4,
    CODE_EXCEPTION = 5,
    CODE_COPY_FROM_REMOTE = 6,
    CODE_COPY_TO_REMOTE = 7,
    CODE_COPY_ACK = 8,
    CODE_GET_GLOBAL_FUNC = 9,
    CODE_FREE_HANDLE = 10,
    CODE_DEV_SET_DEVICE = 11,
    CODE_DEV_GET_ATTR = 12,
    CODE_DEV_ALLOC_DATA = 13,
    CODE_DEV_FREE_DATA = 14,
    CODE_DEV_STREAM_SYNC = 15,
    CODE_COPY_AMONG_REMOTE = 16,
    CODE_DEV_ALLOC_DATA_WITH_SCOPE = 17,
    CODE_DEV_CREATE_STREAM = 18,
    CODE_DEV_FREE_STREAM = 19,
    CODE_DEV_SET_STREAM = 20,
    CODE_DEV_GET_CURRENT_STREAM = 21,
};

// Each returns whether it has replied. One that has not has set the last error.
bool minrpc_reply_void(void);
bool minrpc_reply_int(int64_t number);
bool minrpc_reply_handle(uint64_t handle);
bool minrpc_reply_copy(const uint8_t *data, size_t size);
bool minrpc_reply_result(int code, TVMValue value);
bool minrpc_reply_exception(const char *text);

#endif
