// The nRF52840's controller.
#define USBD(offset) WORD(0x40027000 + (offset))

enum { STARTEPIN = 0x004, STARTEPOUT = 0x028, EP0RCVOUT = 0x04c, EP0STATUS = 0x050, EP0STALL = 0x054 };
enum {
    USBRESET = 0x100,
    ENDEPIN = 0x108,
    EP0DATADONE = 0x128,
    ENDEPOUT = 0x130,
    SOF = 0x154,
    EP0SETUP = 0x15c
};
enum {
    EPDATA = 0x160,
    INTEN = 0x300,
    EPDATASTATUS = 0x46c,
    SETUP = 0x480,
    SIZE_EPOUT = 0x4a0,
    ENABLE = 0x500
};
enum { USBPULLUP = 0x504, EPINEN = 0x510, EPOUTEN = 0x514, EPIN = 0x600, EPOUT = 0x700, SET_ADDRESS = 5 };

static uint8_t dma_buffer[PACKET];
static bool wants_packet,
    has_packet;  // the bulk endpoint takes one without being asked

static bool has_happened(unsigned event) {
    if (!USBD(event)) return false;
    USBD(event) = 0;
    return true;
}

static void run_dma(unsigned channels, unsigned tasks, unsigned ends, unsigned endpoint, unsigned size) {
    USBD(channels + 0x14 * endpoint) = (uintptr_t)dma_buffer;
    USBD(channels + 0x14 * endpoint + 4) = size;
    __asm__ volatile("" ::: "memory");
    USBD(tasks + 4 * endpoint) = 1;
    while (!has_happened(ends + 4 * endpoint)) {
    }
    __asm__ volatile("" ::: "memory");
}

static void controller_attach(bool is_on) {
    USBD(USBPULLUP) = is_on;
}

static void controller_start(void) {
    USBD(ENABLE) = 1;
    USBD(INTEN) = 1 << 0 | 1 << 10 | USES_FRAMES << 21 | 1 << 23 | 1 << 24;
}

static void controller_configure(void) {
    USBD(EPINEN) = 1 | 1 << BULK_IN;
    USBD(EPOUTEN) = 1 | 1 << BULK_OUT;
    USBD(SIZE_EPOUT + 4 * BULK_OUT) = 0;
    has_packet = false;
}

static void controller_send(unsigned endpoint, const uint8_t *bytes, unsigned size) {
    for (unsigned at = 0; at < size; at++) ((volatile uint8_t *)dma_buffer)[at] = bytes[at];
    run_dma(EPIN, STARTEPIN, ENDEPIN, endpoint, size);
}

static void take_packet(unsigned endpoint) {
    const unsigned size = USBD(SIZE_EPOUT + 4 * endpoint);
    run_dma(EPOUT, STARTEPOUT, ENDEPOUT, endpoint, size);
    on_received(endpoint, dma_buffer, size);
}

static void take_wanted_packet(void) {
    if (!wants_packet || !has_packet) return;
    wants_packet = has_packet = false;
    take_packet(BULK_OUT);
}

static void controller_receive(unsigned endpoint) {
    if (endpoint == CONTROL) USBD(EP0RCVOUT) = 1;
    else wants_packet = true;
    take_wanted_packet();
}

static void controller_acknowledge(bool has_read) {
    (void)has_read;
    USBD(EP0STATUS) = 1;
}

static void controller_stall(void) {
    USBD(EP0STALL) = 1;
}

static void controller_serve(void) {
    if (has_happened(USBRESET)) on_reset();
    if (has_happened(SOF)) on_frame();
    if (has_happened(EP0DATADONE)) {
        if (USBD(SETUP) & 0x80) on_sent(CONTROL);
        else take_packet(CONTROL);
    }
    if (has_happened(EP0SETUP)) {
        uint8_t setup[8];
        for (unsigned at = 0; at < sizeof setup; at++) setup[at] = (uint8_t)USBD(SETUP + 4 * at);
        if (setup[1] != SET_ADDRESS) on_setup(setup);
    }
    if (!has_happened(EPDATA)) return;
    const uint32_t status = USBD(EPDATASTATUS);
    USBD(EPDATASTATUS) = status;
    if (status & 1 << BULK_IN) on_sent(BULK_IN);
    if (status & 1 << (16 + BULK_OUT)) has_packet = true;
    take_wanted_packet();
}
