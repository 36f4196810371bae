#include "frame.h"

#include "crc.h"

_Static_assert(MINRPC_RX_BUFFER_SIZE >= 256, "the standard calls need a receive buffer of 256 bytes");

enum { ESCAPE = 0xff, PADDING = 0xfe, START = 0xfd };

typedef enum { BETWEEN_FRAMES, IN_LENGTH, IN_PAYLOAD, IN_CRC } Field;

static uint8_t rx_buffer[MINRPC_RX_BUFFER_SIZE];

static struct {
    Field field;
    bool escaped;       // the last byte was the first of a pair
    uint32_t position;  // bytes of this field so far
    uint32_t length;
    uint16_t crc;
    uint16_t sent_crc;
} rx;

static struct {
    uint8_t bytes[32];  // gathered, so that a port can fill a FIFO at once
    size_t size;
    uint16_t crc;
} tx;

static void enter(Field field) {
    rx.field = field;
    rx.position = 0;
}

static void drop_frame(const char *why) {
    enter(BETWEEN_FRAMES);
    minrpc_log(why);
}

static void open_frame(void) {
    if (rx.field != BETWEEN_FRAMES) drop_frame("dropped a frame: another began inside it");
    enter(IN_LENGTH);
    rx.length = 0;
    rx.sent_crc = 0;
    rx.crc = crc_add(crc_add(CRC_START, ESCAPE), START);
}

static void close_frame(void) {
    if (rx.length > sizeof rx_buffer) {
        drop_frame("dropped a frame: larger than the receive buffer");
    } else if (rx.sent_crc != rx.crc) {
        drop_frame("dropped a frame: wrong CRC");
    } else {
        enter(BETWEEN_FRAMES);
        minrpc_on_frame(rx_buffer, rx.length);
    }
}

static void take_unescaped(uint8_t byte) {
    if (rx.field == IN_PAYLOAD) {
        // A frame that is too large is still followed to its end, or a frame inside its payload would run.
        if (rx.position < sizeof rx_buffer) rx_buffer[rx.position] = byte;
        if (++rx.position == rx.length) enter(IN_CRC);
    } else if (rx.field == IN_LENGTH) {
        rx.length |= (uint32_t)byte << (8 * rx.position);
        if (++rx.position == sizeof rx.length) enter(rx.length ? IN_PAYLOAD : IN_CRC);
    } else {
        rx.sent_crc |= (uint16_t)((uint32_t)byte << (8 * rx.position));
        if (++rx.position == sizeof rx.sent_crc) close_frame();
    }
}

void minrpc_receive(uint8_t byte) {
    if (rx.field == BETWEEN_FRAMES) {
        if (rx.escaped && byte == START) open_frame();
        rx.escaped = byte == ESCAPE;
        return;
    }
    if (rx.field != IN_CRC) rx.crc = crc_add(rx.crc, byte);
    if (!rx.escaped) {
        if (byte == ESCAPE) {
            rx.escaped = true;
        } else {
            take_unescaped(byte);
        }
        return;
    }
    rx.escaped = false;
    if (byte == ESCAPE) {
        take_unescaped(byte);
    } else if (byte == START) {
        open_frame();
    } else if (byte != PADDING) {
        drop_frame("dropped a frame: invalid escape");
    }
}

static void flush(void) {
    minrpc_port_write(tx.bytes, tx.size);
    tx.size = 0;
}

static void put(uint8_t byte) {
    if (tx.size == sizeof tx.bytes) flush();
    tx.bytes[tx.size++] = byte;
    tx.crc = crc_add(tx.crc, byte);
}

void minrpc_frame_resync(void) {
    put(PADDING);
}

void minrpc_frame_begin(uint32_t size) {
    tx.crc = CRC_START;
    put(ESCAPE);
    put(START);
    minrpc_frame_write(&size, sizeof size);
}

void minrpc_frame_write(const void *data, size_t size) {
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == ESCAPE) put(ESCAPE);
        put(bytes[i]);
    }
}

void minrpc_frame_end(void) {
    uint16_t crc = tx.crc;
    minrpc_frame_write(&crc, sizeof crc);
    flush();
}
