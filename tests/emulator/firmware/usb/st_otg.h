// ST's OTG controller, at BASE.
#define OTG(offset) WORD(BASE + (offset))
#define IN(endpoint, offset) OTG(0x900 + 0x20 * (endpoint) + (offset))
#define OUT(endpoint, offset) OTG(0xb00 + 0x20 * (endpoint) + (offset))
#define FIFO(endpoint) OTG(0x1000 * (1 + (endpoint)))

enum { GAHBCFG = 0x08, GINTSTS = 0x14, GINTMSK = 0x18, GRXSTSP = 0x20, GRXFSIZ = 0x24, DIEPTXF0 = 0x28 };
enum { GCCFG = 0x38, DIEPTXF1 = 0x104, DCTL = 0x804, DIEPMSK = 0x810, DAINTMSK = 0x81c };
enum { CTL = 0x00, INT = 0x08, TSIZ = 0x10 };
enum { SOF = 1 << 3, RXFLVL = 1 << 4, ENUMDNE = 1 << 13, IEPINT = 1 << 18 };
enum { ACTIVE_BULK = 1 << 15 | 2 << 18 | PACKET, STALL = 1 << 21, ONE_PACKET = 1 << 19 };
enum { OUT_DATA = 2, OUT_DONE = 3, SETUP_DONE = 4, SETUP_DATA = 6 };
#define ENABLE_AND_CLEAR_NAK (1u << 31 | 1 << 26)

static void controller_attach(bool is_on) {
    OTG(DCTL) = is_on ? 0 : 2;
}

static void controller_start(void) {
    OTG(GRXFSIZ) = 128;
    OTG(DIEPTXF0) = 16 << 16 | 128;
    OTG(DIEPTXF1) = 16 << 16 | 144;
    OTG(DIEPMSK) = 1;
    OTG(DAINTMSK) = 1 << CONTROL | 1 << BULK_IN;
    OTG(GINTMSK) = RXFLVL | ENUMDNE | IEPINT | (USES_FRAMES ? SOF : 0);
    OTG(GAHBCFG) = 1;
    OTG(GCCFG) = 1 << 16;
}

static void controller_configure(void) {
    OUT(BULK_OUT, CTL) = ACTIVE_BULK;
    IN(BULK_IN, CTL) = ACTIVE_BULK | 1 << 22;
}

static void controller_send(unsigned endpoint, const uint8_t *bytes, unsigned size) {
    IN(endpoint, TSIZ) = ONE_PACKET | size;
    IN(endpoint, CTL) |= ENABLE_AND_CLEAR_NAK;
    for (unsigned at = 0; at < size; at += 4)
        FIFO(endpoint) = bytes[at] | bytes[at + 1] << 8 | bytes[at + 2] << 16 | (uint32_t)bytes[at + 3] << 24;
}

static void controller_receive(unsigned endpoint) {
    OUT(endpoint, TSIZ) = ONE_PACKET | PACKET;
    OUT(endpoint, CTL) |= ENABLE_AND_CLEAR_NAK;
}

static void controller_acknowledge(bool has_read) {
    if (has_read) controller_receive(CONTROL);
    else controller_send(CONTROL, 0, 0);
}

static void controller_stall(void) {
    IN(CONTROL, CTL) |= STALL;
    OUT(CONTROL, CTL) |= STALL;
}

static void take_entry(void) {
    static uint32_t words[PACKET / 4], size;
    const uint32_t entry = OTG(GRXSTSP), kind = entry >> 17 & 15;
    if (kind == OUT_DATA || kind == SETUP_DATA) {
        size = entry >> 4 & 0x7ff;
        for (unsigned at = 0; at < size; at += 4) words[at / 4] = FIFO(0);
    }
    if (kind == SETUP_DONE) on_setup((const uint8_t *)words);
    if (kind == OUT_DONE) on_received(entry & 15, (const uint8_t *)words, size);
}

static void controller_serve(void) {
    const uint32_t events = OTG(GINTSTS);
    if (events & (ENUMDNE | SOF)) OTG(GINTSTS) = events & (ENUMDNE | SOF);
    if (events & ENUMDNE) on_reset();
    if (events & SOF) on_frame();
    for (unsigned endpoint = 0; events & IEPINT && endpoint <= BULK_IN; endpoint++) {
        if (!(IN(endpoint, INT) & 1)) continue;
        IN(endpoint, INT) = 1;
        on_sent(endpoint);
    }
    if (events & RXFLVL) take_entry();
}
