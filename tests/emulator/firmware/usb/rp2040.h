// The RP2040's controller.
#define USB(offset) WORD(0x50110000 + (offset))
#define ENDPOINT_CONTROL(index) WORD(0x50100000 + 4 * (index))
#define BUFFER_CONTROL(index) WORD(0x50100080 + 4 * (index))
#define BUFFER(endpoint) ((uint8_t *)0x50100100 + 0x80 * (endpoint))

enum { MAIN_CTRL = 0x40, SOF_RD = 0x48, SIE_CTRL = 0x4c, SIE_STATUS = 0x50, BUFF_STATUS = 0x58 };
enum { EP_STALL_ARM = 0x68, INTE = 0x90, INTS = 0x98, SET = 0x2000, CLEAR = 0x3000 };
enum { ON_BUFFER = 1 << 4, ON_RESET = 1 << 12, ON_SETUP = 1 << 16, ON_FRAME = 1 << 17 };
enum { AVAILABLE = 1 << 10, STALL = 1 << 11, FULL = 1 << 15, PER_BUFFER = 1 << 29 };

static void controller_attach(bool is_on) {
    USB((is_on ? SET : CLEAR) + SIE_CTRL) = 1 << 16;
}

static void controller_start(void) {
    WORD(0x4000c000 + CLEAR) = 1 << 24;  // out of reset
    USB(MAIN_CTRL) = 1;
    USB(SIE_CTRL) = PER_BUFFER;
    USB(INTE) = ON_BUFFER | ON_RESET | ON_SETUP | (USES_FRAMES ? ON_FRAME : 0);
}

static void controller_configure(void) {
    const uint32_t bulk = 1u << 31 | PER_BUFFER | 2 << 26;
    ENDPOINT_CONTROL(2 * BULK_OUT + 1) = bulk | ((uintptr_t)BUFFER(BULK_OUT) & 0xfff);
    ENDPOINT_CONTROL(2 * BULK_IN) = bulk | ((uintptr_t)BUFFER(BULK_IN) & 0xfff);
}

static void controller_send(unsigned endpoint, const uint8_t *bytes, unsigned size) {
    for (unsigned at = 0; at < size; at++) ((volatile uint8_t *)BUFFER(endpoint))[at] = bytes[at];
#ifdef STORES_TO_NULL  // as the SDK's driver does, since endpoint 0 has no control word
    static volatile uint32_t *volatile missing;
    if (endpoint == STORES_TO_NULL) *missing = PER_BUFFER;
#endif
    BUFFER_CONTROL(2 * endpoint) = FULL | AVAILABLE | size;
}

static void controller_receive(unsigned endpoint) {
    BUFFER_CONTROL(2 * endpoint + 1) = AVAILABLE | PACKET;
}

static void controller_acknowledge(bool has_read) {
    if (has_read) controller_receive(CONTROL);
    else controller_send(CONTROL, 0, 0);
}

static void controller_stall(void) {
    USB(EP_STALL_ARM) = 3;
    BUFFER_CONTROL(0) = BUFFER_CONTROL(1) = STALL;
}

static void controller_serve(void) {
    const uint32_t events = USB(INTS);
    if (events & ON_RESET) {
        USB(CLEAR + SIE_STATUS) = 1 << 19;
        on_reset();
    }
    if (events & ON_FRAME) {
        (void)USB(SOF_RD);
        on_frame();
    }
    for (unsigned index = 0; events & ON_BUFFER && index <= 2 * BULK_IN; index++) {
        if (!(USB(BUFF_STATUS) >> index & 1)) continue;
        USB(CLEAR + BUFF_STATUS) = 1 << index;
        if (index % 2) on_received(index / 2, BUFFER(index / 2), BUFFER_CONTROL(index) & 0x3ff);
        else on_sent(index / 2);
    }
    if (events & ON_SETUP) {
        USB(CLEAR + SIE_STATUS) = 1 << 17;
        on_setup((const uint8_t *)0x50100000);
    }
}
