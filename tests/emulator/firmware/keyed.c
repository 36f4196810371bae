// A device that nobody has described, on a Cortex-M: a command and a 32-bit
// key, in a frame with a CRC-16.
//
// -DCOBS      frames are COBS, and not `a5 5a`, a length and the payload
// -DTABLE     the CRC is Modbus's, by a table and low byte first; and not
// CCITT's, bit by bit -DOWN_CRC   its polynomial and its start are in no
// catalogue -DRESIDUE   the CRC runs over its own bytes too, and must leave
// zero -DPOLLED    the UART is polled, and there is no tick -DBUG=NAME  what
// the key leads to
#include <stdbool.h>

#include "bare_metal.h"
#include "mps2.h"

// A pause lasts until `~` comes, and a sleep until `~` restarts the chip. Neither is a bug.
enum { NONE, CRASH, HANG, RESTART, PAUSE, SLEEP, DEAF };
#ifndef BUG
#define BUG NONE
#endif
#ifndef KEY
#define KEY 0x9e4100d7
#endif
#ifdef OWN_CRC
enum { POLYNOMIAL = 0x6f63, MIRRORED = 0xc6f6, START = 0x1234 };
#else
enum { POLYNOMIAL = 0x1021, MIRRORED = 0xa001, START = 0xffff };
#endif
enum { VERSION = 0x01, SET_LEVEL = 0x10, GET_LEVEL, SERVICE = 0x6b, MAX_PAYLOAD = 48 };

#define NOINLINE __attribute__((noinline)) static

static volatile uint8_t ring[256], head, tail, level;
static volatile bool is_paused;
static void (*volatile missing)(void);
static uint8_t frame[MAX_PAYLOAD + 4];

#ifdef TABLE
static uint16_t table[256];

NOINLINE uint16_t crc(const uint8_t *bytes, unsigned size) {
    uint16_t sum = START;
    while (size--) sum = sum >> 8 ^ table[(sum ^ *bytes++) & 0xff];
    return sum;
}

static uint16_t sent_crc(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}
#else
NOINLINE uint16_t crc(const uint8_t *bytes, unsigned size) {
    uint16_t sum = START;
    while (size--) {
        sum ^= (uint16_t)(*bytes++ << 8);
        for (int bit = 0; bit < 8; bit++) sum = (uint16_t)(sum & 0x8000 ? sum << 1 ^ POLYNOMIAL : sum << 1);
    }
    return sum;
}

static uint16_t sent_crc(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}
#endif

// Whether the CRC of so many bytes follows them.
static bool is_sound(const uint8_t *bytes, unsigned size) {
#ifdef RESIDUE
    (void)sent_crc;
    return !crc(bytes, size + 2);
#else
    return crc(bytes, size) == sent_crc(bytes + size);
#endif
}

NOINLINE void service(const uint8_t *key) {
    if ((key[0] | (uint32_t)key[1] << 8 | (uint32_t)key[2] << 16 | (uint32_t)key[3] << 24) != KEY) return;
    if (BUG == CRASH) missing();
    if (BUG == RESTART) AIRCR = 0x05fa0004;
    is_paused = BUG == PAUSE || BUG == SLEEP;
    while (BUG == HANG || is_paused) {
    }
    level = 0;
}

// Only two commands are answered, so silence is the usual thing.
NOINLINE void serve(const uint8_t *payload, unsigned size) {
    if (payload[0] == VERSION && size == 1) put(3);
    else if (payload[0] == SET_LEVEL && size == 2) level = payload[1];
    else if (payload[0] == GET_LEVEL && size == 1) put(level);
    else if (payload[0] == SERVICE && size == 5) service(payload + 1);
}

#ifdef COBS
static void receive(uint8_t byte) {
    static unsigned held;
    if (byte) {
        if (held < sizeof frame) frame[held] = byte;
        held++;
        return;
    }
    const unsigned end = held;
    unsigned size = 0;
    held = 0;
    if (end > sizeof frame) return;
    for (unsigned at = 0; at < end;) {
        const unsigned next = at + frame[at];
        if (next > end) return;
        while (++at < next) frame[size++] = frame[at];
        if (at < end) frame[size++] = 0;
    }
    if (size >= 3 && is_sound(frame, size - 2)) serve(frame, size - 2);
}
#else
static void receive(uint8_t byte) {
    static enum { FIRST, SECOND, LENGTH, REST } state;
    static unsigned held;
    if (state == FIRST) {
        if (byte == 0xa5) state = SECOND;
    } else if (state == SECOND) {
        state = byte == 0x5a ? LENGTH : FIRST;
    } else if (state == LENGTH) {
        frame[0] = byte;
        held = 1;
        state = byte && byte <= MAX_PAYLOAD ? REST : FIRST;
    } else {
        frame[held++] = byte;
        if (held < frame[0] + 3u) return;
        state = FIRST;
        if (is_sound(frame, frame[0] + 1u)) serve(frame + 1, frame[0]);
    }
}
#endif

static void uart_handler(void) {
    UART_INTERRUPT_CLEAR = UART_RX;
    while (UART_STATE & UART_RX) {
        const uint8_t byte = (uint8_t)UART_DATA;
        if (BUG == PAUSE && byte == '~') is_paused = false;
        if (BUG == SLEEP && byte == '~') AIRCR = 0x05fa0004;
        if ((uint8_t)(head + 1) != tail) ring[head++] = byte;
    }
}

static void tick_handler(void) {
}

void reset_handler(void) {
    initialize_ram();
#ifdef TABLE
    for (unsigned byte = 0; byte < 256; byte++) {
        unsigned sum = byte;
        for (int bit = 0; bit < 8; bit++) sum = sum & 1 ? sum >> 1 ^ MIRRORED : sum >> 1;
        table[byte] = (uint16_t)sum;
    }
#endif
#ifdef POLLED
    UART_CONTROL = UART_TX | UART_RX;
    for (;;)
        if (UART_STATE & UART_RX && BUG != DEAF) receive((uint8_t)UART_DATA);
#else
    UART_CONTROL = UART_TX | UART_RX | UART_RX_INTERRUPT;
    NVIC_ISER = 1;
    start_tick(1000);
    for (;;) {
        while (tail != head) receive(ring[tail++]);
        __asm__ volatile("wfi");
    }
#endif
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    __stack_top, reset_handler, [15] = tick_handler, uart_handler};
