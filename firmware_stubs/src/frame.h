// Frames: ff fd, a u32 length, the payload and a CRC, with every other ff sent twice.
#ifndef MINRPC_FRAME_H
#define MINRPC_FRAME_H

#include "base.h"

// Called with each sound frame. The payload may be changed in place until this returns.
void minrpc_on_frame(uint8_t *payload, size_t size);

// Completes an escape that a reset may have left open at the host.
void minrpc_frame_resync(void);

// Frames are streamed out, so one may be larger than any buffer. The writes must add up to `size`.
void minrpc_frame_begin(uint32_t size);
void minrpc_frame_write(const void *data, size_t size);
void minrpc_frame_end(void);

#endif
