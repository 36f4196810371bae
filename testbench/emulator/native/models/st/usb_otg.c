// ST's USB OTG controllers, which are Synopsys's DWC2, as a full-speed device: RM0090 (STM32F4), section 34.
//
// It is a core of version 2.81a whatever the part, and VBUS is always there.
//
// Left out: the host mode, the high-speed controller's DMA, isochronous endpoints and suspend. The receive
// FIFO has a size of its own, and a transmit FIFO asks for more only when it is quite empty.
#include <string.h>

#include "model.h"

enum { GOTGCTL = 0x00, GOTGINT = 0x04, GAHBCFG = 0x08, GUSBCFG = 0x0c, GRSTCTL = 0x10, GINTSTS = 0x14 };
enum { GINTMSK = 0x18, GRXSTSR = 0x1c, GRXSTSP = 0x20, GRXFSIZ = 0x24, DIEPTXF0 = 0x28, GCCFG = 0x38 };
enum { CID = 0x3c, GSNPSID = 0x40, GHWCFG2 = 0x48, GHWCFG3 = 0x4c, GHWCFG4 = 0x50, DIEPTXF = 0x100 };
enum { GLOBAL_END = 0x140, DCFG = 0x800, DCTL = 0x804, DSTS = 0x808, DIEPMSK = 0x810, DOEPMSK = 0x814 };
enum { DAINT = 0x818, DAINTMSK = 0x81c, DIEPEMPMSK = 0x834, DEVICE_END = 0x840 };
enum { IN_ENDPOINTS = 0x900, OUT_ENDPOINTS = 0xb00, ENDPOINTS_END = 0xd00, PCGCCTL = 0xe00, FIFOS = 0x1000 };
enum { CTL = 0x00, INT = 0x08, TSIZ = 0x10, TXFSTS = 0x18, ENDPOINT_SIZE = 0x20 };  // of each endpoint
enum { ENDPOINTS = 9, RX_WORDS = 128, TX_WORDS = 1024 };

enum { B_DEVICE_IN_SESSION = 1 << 16 | 1 << 19, GINT = 1, DMAEN = 1 << 5, FHMOD = 1 << 29, PWRDWN = 1 << 16 };
enum { CSRST = 1, RXFFLSH = 1 << 4, TXFFLSH = 1 << 5, FLUSHED_SHIFT = 6, ALL_FIFOS = 16 };  // GRSTCTL
#define AHBIDL (1u << 31)
enum { CMOD = 1, SOF = 1 << 3, RXFLVL = 1 << 4, GINAKEFF = 1 << 6, GONAKEFF = 1 << 7, USBRST = 1 << 12 };
enum { ENUMDNE = 1 << 13, IEPINT = 1 << 18, OEPINT = 1 << 19, SRQINT = 1 << 30 };  // GINTSTS
// DCTL
enum {
    SDIS = 2,
    GINSTS = 4,
    GONSTS = 8,
    SGINAK = 1 << 7,
    CGINAK = 1 << 8,
    SGONAK = 1 << 9,
    CGONAK = 1 << 10
};
enum { FULL_SPEED = 3 << 1, FRAME_SHIFT = 8 };  // DSTS

enum { MPSIZ = 0x7ff, USBAEP = 1 << 15, NAKSTS = 1 << 17, STALL = 1 << 21, TXFNUM_SHIFT = 22 };  // CTL
enum { CNAK = 1 << 26, SNAK = 1 << 27, SET_PID = 3 << 28, EPDIS = 1 << 30 };
#define EPENA (1u << 31)
enum { XFRC = 1, EPDISD = 2, STUP = 1 << 3, INEPNE = 1 << 6, TXFE = 1 << 7 };  // INT
enum { XFRSIZ = 0x7ffff, ONE_PACKET = 1 << 19, PKTCNT = 0x3ff << 19 };         // TSIZ

// An entry of the receive FIFO starts with a word that has the endpoint, the count of bytes and its kind.
enum { COUNT_SHIFT = 4, KIND_SHIFT = 17, OUT_DATA = 2, OUT_DONE = 3, SETUP_DONE = 4, SETUP_DATA = 6 };

typedef struct {
    uint32_t control, flags, size;
    uint32_t first, queued;  // in its transmit FIFO: the oldest word, and the count of bytes
} Endpoint;

typedef struct {
    uint32_t global[GLOBAL_END / 4], device[(DEVICE_END - DCFG) / 4], clock_gating;
    Endpoint in[ENDPOINTS], out[ENDPOINTS];
    uint32_t received[RX_WORDS], first, count;
    uint32_t unread;  // words of the entry whose first word has been popped
    uint32_t transmit_memory[TX_WORDS];
} Otg;

#define GLOBAL(offset) (otg->global[(offset) / 4])
#define DEVICE(offset) (otg->device[((offset)-DCFG) / 4])

static uint32_t words(uint32_t bytes) {
    return (bytes + 3) / 4;
}

static uint32_t packet_size(const Endpoint *endpoint, uint32_t number) {
    return number ? endpoint->control & MPSIZ : 64u >> (endpoint->control & 3);
}

static uint32_t in_flags(const Endpoint *endpoint) {
    return endpoint->flags | (endpoint->queued ? 0 : TXFE);
}

static uint32_t interrupting_endpoints(const Otg *otg) {
    uint32_t found = 0;
    for (uint32_t number = 0; number < ENDPOINTS; number++) {
        const uint32_t when_empty = DEVICE(DIEPEMPMSK) >> number & 1 ? TXFE : 0;
        if (in_flags(&otg->in[number]) & ((DEVICE(DIEPMSK) & ~(uint32_t)TXFE) | when_empty))
            found |= 1u << number;
        if (otg->out[number].flags & DEVICE(DOEPMSK)) found |= 1u << (16 + number);
    }
    return found;
}

static uint32_t events(const Otg *otg) {
    const uint32_t endpoints = interrupting_endpoints(otg) & DEVICE(DAINTMSK);
    return GLOBAL(GINTSTS) | (GLOBAL(GUSBCFG) & FHMOD ? CMOD : 0) | (otg->count > otg->unread ? RXFLVL : 0) |
           (DEVICE(DCTL) & GINSTS ? GINAKEFF : 0) | (DEVICE(DCTL) & GONSTS ? GONAKEFF : 0) |
           (endpoints & 0xffff ? IEPINT : 0) | (endpoints >> 16 ? OEPINT : 0);
}

static void update(Peripheral *self) {
    const Otg *otg = self->state;
    output_set(self, 0, GLOBAL(GAHBCFG) & GINT && events(otg) & GLOBAL(GINTMSK) & ~(uint32_t)CMOD);
}

static void push(Otg *otg, uint32_t word) {
    otg->received[(otg->first + otg->count++) % RX_WORDS] = word;
}

static uint32_t pop(Otg *otg) {
    const uint32_t word = otg->received[otg->first];
    otg->first = (otg->first + 1) % RX_WORDS;
    otg->count--;
    return word;
}

static void push_packet(Otg *otg, uint32_t kind, const UsbPacket *packet) {
    push(otg, kind << KIND_SHIFT | packet->size << COUNT_SHIFT | packet->endpoint);
    for (uint32_t index = 0; index < words(packet->size); index++) {
        uint32_t word;
        memcpy(&word, packet->bytes + 4 * index, sizeof word);
        push(otg, word);
    }
}

// An endpoint interrupts only when the firmware has got as far as the entry that ends its transfer.
static uint32_t pop_entry(Otg *otg) {
    for (; otg->unread; otg->unread--) pop(otg);
    if (!otg->count) return 0;
    const uint32_t entry = pop(otg), kind = entry >> KIND_SHIFT;
    otg->unread = words(entry >> COUNT_SHIFT & 0x7ff);
    otg->out[entry & 15].flags |= kind == OUT_DONE ? XFRC : kind == SETUP_DONE ? STUP : 0;
    return entry;
}

static uint32_t fifo_number(const Endpoint *endpoint) {
    return endpoint->control >> TXFNUM_SHIFT & 15;
}

// Its depth in the upper half, and its start in the lower.
static uint32_t fifo_place(const Otg *otg, const Endpoint *endpoint) {
    return fifo_number(endpoint) ? GLOBAL(DIEPTXF + 4 * fifo_number(endpoint)) : GLOBAL(DIEPTXF0);
}

static uint32_t fifo_room(const Otg *otg, const Endpoint *endpoint) {
    const uint32_t depth = (uint32_t)earlier(fifo_place(otg, endpoint) >> 16, TX_WORDS);
    return depth - (uint32_t)earlier(depth, words(endpoint->queued));
}

static uint32_t *fifo_word(Otg *otg, const Endpoint *endpoint, uint32_t index) {
    const uint32_t place = fifo_place(otg, endpoint);
    return &otg->transmit_memory[((place & 0xffff) + (endpoint->first + index) % later(place >> 16, 1)) %
                                 TX_WORDS];
}

// The transfer's size counts down as the firmware writes, and its packets as the host reads.
static void queue_word(Otg *otg, Endpoint *endpoint, uint32_t word) {
    const uint32_t bytes = (uint32_t)earlier(endpoint->size & XFRSIZ, 4);
    if (!bytes || !fifo_room(otg, endpoint)) return;
    *fifo_word(otg, endpoint, words(endpoint->queued)) = word;
    endpoint->queued += bytes;
    endpoint->size -= bytes;
}

static UsbHandshake handshake(Peripheral *self, const UsbPacket *packet) {
    const Otg *otg = self->state;
    const uint32_t number = packet->endpoint;
    const bool has_room = otg->count + words(packet->size) + 2 <= RX_WORDS;
    if (number >= ENDPOINTS) return USB_NAK;
    if (packet->token == USB_SETUP) return has_room ? USB_ACK : USB_NAK;
    const Endpoint *endpoint = packet->token == USB_IN ? &otg->in[number] : &otg->out[number];
    if (number && !(endpoint->control & USBAEP)) return USB_NAK;
    if (endpoint->control & STALL) return USB_STALL;
    if (endpoint->control & NAKSTS || DEVICE(DCTL) & (packet->token == USB_IN ? GINSTS : GONSTS))
        return USB_NAK;
    if (packet->token == USB_OUT)  // this version of the core receives without EPENA too
        return has_room && (!number || endpoint->control & EPENA || endpoint->size & PKTCNT) ? USB_ACK
                                                                                             : USB_NAK;
    const bool is_whole = endpoint->queued >= packet_size(endpoint, number) || !(endpoint->size & XFRSIZ);
    return endpoint->control & EPENA && endpoint->size & PKTCNT && is_whole ? USB_ACK : USB_NAK;
}

static void transmit(Otg *otg, UsbPacket *packet) {
    Endpoint *endpoint = &otg->in[packet->endpoint];
    packet->size = (uint32_t)earlier(endpoint->queued, packet_size(endpoint, packet->endpoint));
    for (uint32_t index = 0; index < earlier(words(packet->size), USB_PACKET_SIZE / 4); index++)
        memcpy(packet->bytes + 4 * index, fifo_word(otg, endpoint, index), 4);
    endpoint->queued -= packet->size;
    endpoint->first = endpoint->queued ? endpoint->first + words(packet->size) : 0;
    endpoint->size -= ONE_PACKET;
    if (endpoint->size & PKTCNT) return;
    endpoint->control &= ~EPENA;
    endpoint->flags |= XFRC;
}

static void receive(Otg *otg, const UsbPacket *packet) {
    Endpoint *endpoint = &otg->out[packet->endpoint];
    push_packet(otg, OUT_DATA, packet);
    endpoint->size -= (uint32_t)earlier(endpoint->size & XFRSIZ, packet->size);
    if (endpoint->size & PKTCNT) endpoint->size -= ONE_PACKET;
    // Endpoint 0 has one packet size for both directions.
    const uint32_t full_size = packet_size(packet->endpoint ? endpoint : &otg->in[0], packet->endpoint);
    if (endpoint->size & PKTCNT && packet->size == full_size) return;
    endpoint->control = (endpoint->control & ~EPENA) | NAKSTS;
    push(otg, OUT_DONE << KIND_SHIFT | packet->endpoint);
}

static void transact(Peripheral *self, UsbPacket *packet) {
    Otg *otg = self->state;
    if (packet->token == USB_IN) {
        transmit(otg, packet);
    } else if (packet->token == USB_OUT) {
        receive(otg, packet);
    } else {
        push_packet(otg, SETUP_DATA, packet);
        push(otg, SETUP_DONE << KIND_SHIFT);
        otg->in[0].control = (otg->in[0].control & ~(uint32_t)STALL) | NAKSTS;
        otg->out[0].control = (otg->out[0].control & ~(uint32_t)STALL) | NAKSTS;
    }
    update(self);
}

static void reset_bus(Peripheral *self, bool is_over) {
    Otg *otg = self->state;
    GLOBAL(GINTSTS) |= is_over ? ENUMDNE : USBRST;
    for (uint32_t number = 1; number < ENDPOINTS && !is_over; number++) {
        otg->in[number].control &= ~(USBAEP | EPENA);
        otg->out[number].control &= ~(USBAEP | EPENA);
    }
    update(self);
}

// An external transceiver has no bit in GCCFG, so the interrupt's switch stands for it.
static bool is_attached(Peripheral *self) {
    const Otg *otg = self->state;
    return !(DEVICE(DCTL) & SDIS) && !(GLOBAL(GUSBCFG) & FHMOD) && !(GLOBAL(GAHBCFG) & DMAEN) &&
           (GLOBAL(GCCFG) & PWRDWN || GLOBAL(GAHBCFG) & GINT);
}

static bool wants_frames(Peripheral *self) {
    const Otg *otg = self->state;
    return GLOBAL(GINTMSK) & SOF;
}

static void start_frame(Peripheral *self) {
    Otg *otg = self->state;
    GLOBAL(GINTSTS) |= SOF;
    update(self);
}

static Endpoint *endpoint_at(Otg *otg, uint32_t offset) {
    const uint32_t number = (offset - IN_ENDPOINTS) / ENDPOINT_SIZE % 16;
    if (offset < IN_ENDPOINTS || offset >= ENDPOINTS_END || number >= ENDPOINTS) return NULL;
    return offset < OUT_ENDPOINTS ? &otg->in[number] : &otg->out[number];
}

// NULL for the registers of the host mode, and for reserved ones.
static uint32_t *plain_register(Otg *otg, uint32_t offset) {
    if (offset < GLOBAL_END) return &GLOBAL(offset);
    if (offset >= DCFG && offset < DEVICE_END) return &DEVICE(offset);
    return offset == PCGCCTL ? &otg->clock_gating : NULL;
}

static uint32_t read_endpoint(const Otg *otg, const Endpoint *endpoint, uint32_t offset) {
    switch (offset % ENDPOINT_SIZE) {
    case CTL: return endpoint->control;
    case INT: return offset < OUT_ENDPOINTS ? in_flags(endpoint) : endpoint->flags;
    case TSIZ: return endpoint->size;
    case TXFSTS: return fifo_room(otg, endpoint);
    default: return 0;
    }
}

static uint32_t read_register(Peripheral *self, uint32_t offset, uint32_t stored) {
    Otg *otg = self->state;
    uint32_t value;
    switch (offset) {
    case GOTGCTL: return stored | B_DEVICE_IN_SESSION;
    case GOTGINT: return 0;
    case GRSTCTL: return AHBIDL;
    case GINTSTS:
        value = events(otg);
        if (!(value & (RXFLVL | IEPINT | ENUMDNE))) usb_empty_poll(self);
        return value;
    case GRXSTSR: return otg->count > otg->unread ? otg->received[(otg->first + otg->unread) % RX_WORDS] : 0;
    case GRXSTSP:
        value = pop_entry(otg);
        update(self);
        usb_changed(self);
        return value;
    case GSNPSID: return 0x4f54281a;
    case GHWCFG2: return 0x229ed520;  // six endpoints, no DMA, and no high-speed transceiver
    case GHWCFG3: return 0x020001e8;
    case GHWCFG4: return 0x17f08030;
    case DSTS: return FULL_SPEED | usb_frame_number(self) << FRAME_SHIFT;
    case DAINT: return interrupting_endpoints(otg);
    default: return stored;
    }
}

static bool read(Peripheral *self, Transfer *transfer) {
    Otg *otg = self->state;
    const Endpoint *endpoint = endpoint_at(otg, transfer->offset);
    const uint32_t *plain = plain_register(otg, transfer->offset);
    if (endpoint) {
        transfer->value = read_endpoint(otg, endpoint, transfer->offset);
    } else if (plain) {
        transfer->value = read_register(self, transfer->offset, *plain);
    } else if (transfer->offset >= FIFOS && otg->unread) {
        otg->unread--;
        transfer->value = pop(otg);
    }
    return plain || transfer->offset >= IN_ENDPOINTS;
}

static void write_control(Endpoint *endpoint, uint32_t value, bool is_in) {
    const uint32_t state = NAKSTS | EPENA, commands = CNAK | SNAK | SET_PID | EPDIS;
    const bool stops = value & EPDIS && endpoint->control & EPENA;
    endpoint->control = (endpoint->control & state) | (value & ~(commands | NAKSTS));
    if (value & CNAK) {
        endpoint->control &= ~(uint32_t)NAKSTS;
        endpoint->flags &= ~(uint32_t)INEPNE;
    } else if (value & SNAK) {
        endpoint->control |= NAKSTS;
        if (is_in) endpoint->flags |= INEPNE;
    }
    if (value & EPDIS) endpoint->control &= ~EPENA;
    if (stops) endpoint->flags |= EPDISD;
}

static void write_endpoint(Endpoint *endpoint, const Transfer *transfer) {
    const uint32_t offset = transfer->offset % ENDPOINT_SIZE;
    if (offset == CTL)
        write_control(endpoint, merged(endpoint->control, transfer), transfer->offset < OUT_ENDPOINTS);
    else if (offset == INT) endpoint->flags &= ~transfer->value;
    else if (offset == TSIZ) endpoint->size = merged(endpoint->size, transfer);
}

static void flush(Otg *otg, uint32_t command) {
    const uint32_t fifo = command >> FLUSHED_SHIFT & 31;
    if (command & (CSRST | RXFFLSH)) otg->count = otg->unread = 0;
    for (Endpoint *endpoint = otg->in; endpoint < otg->in + ENDPOINTS; endpoint++)
        if (command & CSRST || (command & TXFFLSH && (fifo == ALL_FIFOS || fifo == fifo_number(endpoint))))
            endpoint->first = endpoint->queued = 0;
}

static uint32_t device_control(uint32_t old, uint32_t value) {
    uint32_t naks = (old & (GINSTS | GONSTS)) | (value & SGINAK ? GINSTS : 0) | (value & SGONAK ? GONSTS : 0);
    naks &= ~(uint32_t)((value & CGINAK ? GINSTS : 0) | (value & CGONAK ? GONSTS : 0));
    return naks | (value & ~(uint32_t)(GINSTS | GONSTS | SGINAK | CGINAK | SGONAK | CGONAK));
}

static void write_register(Peripheral *self, uint32_t *plain, const Transfer *transfer) {
    Otg *otg = self->state;
    const uint32_t offset = transfer->offset, old = *plain, value = merged(old, transfer);
    if (offset == GRSTCTL) flush(otg, value);
    else if (offset == GINTSTS) *plain &= ~transfer->value;
    else *plain = offset == DCTL ? device_control(old, value) : value;
    if (offset == GCCFG && value & ~old & PWRDWN) GLOBAL(GINTSTS) |= SRQINT;
    if (offset == GUSBCFG && value & FHMOD) left_out(self, "is a USB host");
    if (offset == GAHBCFG && value & DMAEN) left_out(self, "uses the USB controller's own DMA");
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Otg *otg = self->state;
    const uint32_t offset = transfer->offset;
    Endpoint *endpoint = endpoint_at(otg, offset);
    uint32_t *plain = plain_register(otg, offset);
    if (offset >= FIFOS) queue_word(otg, &otg->in[offset / FIFOS - 1], transfer->value);
    else if (endpoint) write_endpoint(endpoint, transfer);
    else if (plain) write_register(self, plain, transfer);
    else return offset >= IN_ENDPOINTS;
    update(self);
    usb_changed(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Otg *otg = self->state;
    GLOBAL(GUSBCFG) = 0x1440;
    GLOBAL(GRXFSIZ) = 0x200;
    GLOBAL(DIEPTXF0) = 0x02000200;
    GLOBAL(CID) = 0x1200;
    for (uint32_t fifo = 1; fifo < ENDPOINTS; fifo++) GLOBAL(DIEPTXF + 4 * fifo) = 0x02000200 + 0x200 * fifo;
    otg->in[0].control = otg->out[0].control = USBAEP;
}

static const UsbOps controller = {is_attached, reset_bus, handshake, transact, wants_frames, start_frame};
static const SerialOps serial = {.usb = &controller};

const Model stm32_usb_otg = {
    .type = "stm32-usb-otg",
    .size = FIFOS * (1 + ENDPOINTS),
    .outputs = 1,
    .state_size = sizeof(Otg),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
};
