// Frames: COBS around a type, a body and a CRC-16/XMODEM, which is sent with its low byte first.
#include "node.h"

enum { CRC_SIZE = 2, MAX_FRAME = MAX_PAYLOAD + CRC_SIZE };
_Static_assert(MAX_FRAME < 254, "link_send() knows no COBS block of 254 bytes");

static struct {
    size_t size;  // goes one past the buffer's, so that a frame that is too large is dropped whole
    uint8_t left_in_block;
    bool zero_is_due;
    uint8_t bytes[MAX_FRAME];
} incoming;

uint16_t crc16(const void *bytes, size_t size) {
    uint16_t crc = 0;
    for (const uint8_t *next = bytes; size--; next++) {
        crc ^= (uint16_t)(*next << 8);
        for (int bit = 0; bit < 8; bit++) crc = (uint16_t)(crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1);
    }
    return crc;
}

static void keep(uint8_t byte) {
    if (incoming.size < MAX_FRAME) incoming.bytes[incoming.size] = byte;
    if (incoming.size <= MAX_FRAME) incoming.size++;
}

static void end_frame(void) {
    if (!incoming.left_in_block && incoming.size > CRC_SIZE && incoming.size <= MAX_FRAME) {
        const uint8_t *payload = incoming.bytes;
        const size_t size = incoming.size - CRC_SIZE;
        if (crc16(payload, size) == (payload[size] | payload[size + 1] << 8)) serve(payload[0], payload + 1, size - 1);
    }
    incoming.size = incoming.left_in_block = incoming.zero_is_due = 0;
}

void link_receive(uint8_t byte) {
    if (!byte) {
        end_frame();
    } else if (incoming.left_in_block) {
        incoming.left_in_block--;
        keep(byte);
    } else {
        if (incoming.zero_is_due) keep(0);
        incoming.left_in_block = byte - 1;
        incoming.zero_is_due = byte != 0xff;
    }
}

void link_send(uint8_t type, const void *body, size_t body_size) {
    uint8_t frame[MAX_FRAME];
    size_t size = 0;
    frame[size++] = type;
    for (const uint8_t *next = body; body_size--; next++) frame[size++] = *next;
    const uint16_t crc = crc16(frame, size);
    frame[size++] = (uint8_t)crc;
    frame[size++] = (uint8_t)(crc >> 8);

    for (size_t start = 0, end = 0; start <= size; start = ++end) {
        while (end < size && frame[end]) end++;
        uart_write((uint8_t)(end - start + 1));
        while (start < end) uart_write(frame[start++]);
    }
    uart_write(0);
}
