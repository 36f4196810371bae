// A device for parser.toml, behind any port of the C server. Its stack and its time grow with its input:
//   parse    recurses at each bracket that opens
//   sort     takes the longer, the more of its values are out of order
//   reserve  has an array of variable length
#include <minrpc.h>
#include <stdbool.h>

enum { PING = 1, PARSE, SORT, RESERVE, REPLY = 0x80, REFUSED = 0xee, MAX_PAYLOAD = 64, MOST_WORDS = 40 };

static uint8_t frame[MAX_PAYLOAD + 3];
static unsigned frame_size;

#define OWN_FRAME __attribute__((noinline))

OWN_FRAME const uint8_t *parse_list(const uint8_t *text, const uint8_t *end) {
    volatile uint32_t counts[8];
    counts[(end - text) & 7] = 0;
    while (text < end && *text == '[') {
        text = parse_list(text + 1, end);  // at: recursion
        counts[(end - text) & 7]++;
    }
    return text + (text < end);
}

OWN_FRAME void sort(volatile uint8_t *values, unsigned count) {
    for (unsigned next = 1; next < count; next++) {
        for (unsigned at = next; at && values[at - 1] > values[at]; at--) {
            const uint8_t moved = values[at];
            values[at] = values[at - 1];
            values[at - 1] = moved;
        }
    }
}

OWN_FRAME void reserve(unsigned words) {
    volatile uint32_t room[32 + 4 * words];
    for (unsigned at = 0; at < words; at++) room[at] = 0;
    (void)room[0];
}

OWN_FRAME bool serve(uint8_t *payload, unsigned size) {
    if (payload[0] == PARSE) parse_list(payload + 1, payload + size);
    else if (payload[0] == SORT) sort(payload + 1, size - 1);
    else if (payload[0] == RESERVE && size == 2 && payload[1] - 1u < MOST_WORDS) reserve(payload[1]);
    else return payload[0] == PING && size == 1;
    return true;
}

static uint16_t crc(const uint8_t *bytes, unsigned size) {
    uint16_t sum = 0;
    while (size--) {
        uint8_t top = sum >> 8 ^ *bytes++;
        top ^= top >> 4;
        sum = sum << 8 ^ top << 12 ^ top << 5 ^ top;
    }
    return sum;
}

// No reply has a zero in its checksum, so COBS only puts a count before it.
static void reply(uint8_t type) {
    const uint16_t sum = crc(&type, 1);
    minrpc_port_write((const uint8_t[]){4, type, (uint8_t)(sum >> 8), (uint8_t)sum, 0}, 5);
}

// Decodes in place, and returns the size, or 0 if the last block is cut short.
static unsigned decode(unsigned encoded) {
    unsigned size = 0;
    for (unsigned at = 0; at < encoded;) {
        const unsigned end = at + frame[at];
        if (end > encoded) return 0;
        while (++at < end) frame[size++] = frame[at];
        if (at < encoded) frame[size++] = 0;
    }
    return size;
}

void minrpc_start(void) {}

void minrpc_receive(uint8_t byte) {
    if (byte) {
        if (frame_size < sizeof frame) frame[frame_size] = byte;
        frame_size++;
        return;
    }
    const unsigned size = frame_size <= sizeof frame ? decode(frame_size) : 0;
    if (size >= 3 && !crc(frame, size)) reply(serve(frame, size - 2) ? REPLY | frame[0] : REFUSED);
    frame_size = 0;
}
