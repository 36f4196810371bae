// ST's controller at BASE, with its packet memory at MEMORY. That has a
// halfword in each SPACING halfwords, or with -DWORDS only takes words.
// -DDOUBLE gives the bulk endpoints two buffers each.
#define USB(offset) WORD(BASE + (offset))
#define ENDPOINT(number) USB(4 * (number))

enum { CNTR = 0x40, ISTR = 0x44, DADDR = 0x4c, BCDR = 0x58, SOF = 1 << 9, RESET = 1 << 10, CTR = 1 << 15 };
enum {
    STAT = 3 << 4,
    DTOG = 1 << 6,
    DONE = 1 << 7,
    TX = 0,
    RX = 8,
    STALL = 1 << 4,
    NAK = 2 << 4,
    VALID = 3 << 4
};
enum { KIND = 1 << 8, CONTROL_TYPE = 1 << 9, SETUP = 1 << 11, SETTINGS = 0x070f, ROOM_FOR_PACKET = 0x8400 };
#ifdef DOUBLE
#define BULK_KIND KIND
#else
#define BULK_KIND 0
#endif

#ifdef WORDS
static uint32_t load(unsigned offset) {
    return WORD(MEMORY + offset);
}

static void store(unsigned offset, uint32_t word) {
    WORD(MEMORY + offset) = word;
}
#else
#define HALFWORD(offset) (*(volatile uint16_t *)(MEMORY + SPACING * (offset)))

static uint32_t load(unsigned offset) {
    return HALFWORD(offset) | (uint32_t)HALFWORD(offset + 2) << 16;
}

static void store(unsigned offset, uint32_t word) {
    HALFWORD(offset) = (uint16_t)word;
    HALFWORD(offset + 2) = (uint16_t)(word >> 16);
}
#endif

static unsigned buffer_of(unsigned endpoint, bool is_second) {
    return PACKET * (1 + 2 * endpoint + is_second);
}

static void describe(unsigned endpoint, bool is_second, uint32_t count) {
    store(8 * endpoint + 4 * is_second, buffer_of(endpoint, is_second) | count << 16);
}

static void change(unsigned endpoint, uint32_t toggled, uint32_t cleared) {
    ENDPOINT(endpoint) = (ENDPOINT(endpoint) & SETTINGS) | toggled | ((DONE << RX | DONE) & ~cleared);
}

static void set_status(unsigned endpoint, unsigned direction, uint32_t status) {
    change(endpoint, (ENDPOINT(endpoint) & STAT << direction) ^ status << direction, 0);
}

static void controller_attach(bool is_on) {
    USB(CNTR) = is_on ? CTR | RESET | (USES_FRAMES ? SOF : 0) : 1;
    USB(ISTR) = 0;
#ifndef NO_PULL_UP
    USB(BCDR) = is_on << 15;
#endif
}

static void controller_start(void) {
    USB(CNTR) = 1;
}

static void controller_configure(void) {
    describe(BULK_OUT, false, ROOM_FOR_PACKET);
    describe(BULK_OUT, true, ROOM_FOR_PACKET);
    ENDPOINT(BULK_OUT) = BULK_OUT | BULK_KIND | NAK << RX;
    ENDPOINT(BULK_IN) = BULK_IN | BULK_KIND | NAK;
}

// With two buffers, the other direction's DTOG is toggled to hand one over.
static void release(unsigned endpoint, unsigned direction) {
    if (endpoint && BULK_KIND == KIND) change(endpoint, DTOG << (RX - direction), 0);
    set_status(endpoint, direction, VALID);
}

static void controller_send(unsigned endpoint, const uint8_t *bytes, unsigned size) {
    const bool is_second = endpoint && BULK_KIND == KIND && ENDPOINT(endpoint) & DTOG << RX;
    for (unsigned at = 0; at < size; at += 4)
        store(buffer_of(endpoint, is_second) + at,
              bytes[at] | bytes[at + 1] << 8 | bytes[at + 2] << 16 | (uint32_t)bytes[at + 3] << 24);
    describe(endpoint, is_second, size);
    release(endpoint, TX);
}

static void controller_receive(unsigned endpoint) {
    release(endpoint, RX);
}

static void controller_acknowledge(bool has_read) {
    if (has_read) controller_receive(CONTROL);
    else controller_send(CONTROL, 0, 0);
}

static void controller_stall(void) {
    set_status(CONTROL, TX, STALL);
    set_status(CONTROL, RX, STALL);
}

static void take_packet(unsigned endpoint, uint32_t state) {
    uint32_t words[PACKET / 4];
    const bool is_second = !(state & KIND && state & DTOG << RX);
    const unsigned size = load(8 * endpoint + 4 * is_second) >> 16 & 0x3ff;
    for (unsigned at = 0; at < size; at += 4) words[at / 4] = load(buffer_of(endpoint, is_second) + at);
    if (state & SETUP) on_setup((const uint8_t *)words);
    else on_received(endpoint, (const uint8_t *)words, size);
}

static void controller_serve(void) {
#ifdef SOURCE
    if (!(WORD(SOURCE) & 4)) return;  // the G0 shares the interrupt
#endif
    const uint32_t events = USB(ISTR), endpoint = events & 15;
    if (events & (RESET | SOF)) USB(ISTR) = ~(events & (RESET | SOF));
    if (events & RESET) {
        describe(CONTROL, true, ROOM_FOR_PACKET);
        ENDPOINT(CONTROL) = CONTROL_TYPE | VALID << RX | NAK;
        USB(DADDR) = 0x80;
        on_reset();
    }
    if (events & SOF) on_frame();
    if (!(events & CTR)) return;
    const uint32_t state = ENDPOINT(endpoint);
    change(endpoint, 0, state);
    if (state & DONE) on_sent(endpoint);
    if (state & DONE << RX) take_packet(endpoint, state);
}
