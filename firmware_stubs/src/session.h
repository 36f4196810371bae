// Sessions: the handshake, logs, and the three bytes that come before each packet.
#ifndef MINRPC_SESSION_H
#define MINRPC_SESSION_H

#include "base.h"

enum { SESSION_HEADER_SIZE = 3 };

// Called with each packet of the current session.
void minrpc_on_packet(uint8_t *packet, size_t size);

// Opens the frame of a packet. The caller writes the packet and ends the frame.
void minrpc_session_begin_packet(size_t size);

// Packets are ignored from now until the next handshake.
void minrpc_session_end(void);

#endif
