// ST's USB device controller with packet memory: RM0008 (STM32F1), section 23, and RM0444 (STM32G0),
// section 37.
//
// The packet memory is a peripheral of its own, as it need not lie next to the registers. It has one halfword
// in each word on the F1 and some F3s. Elsewhere it is dense, and the G0's words of 32 bits hold the same
// descriptors as pairs of halfwords do.
//
// Left out: the G0's host mode, isochronous endpoints, suspend, link power management and charger detection.
// Where the pull-up is on the board, the device counts as attached while the controller is out of reset.
#include "model.h"

enum { MEMORY, SPACING, HAS_PULL_UP, REMAP };  // keys
enum {
    ENDPOINTS = 8,
    CNTR = 0x40,
    ISTR = 0x44,
    FNR = 0x48,
    DADDR = 0x4c,
    BTABLE = 0x50,
    BCDR = 0x58,
    SIZE = 0x5c
};
enum { FRES = 1, PDWN = 2 };  // CNTR
#define HOST (1u << 31)
enum {
    DIR = 1 << 4,
    SOF = 1 << 9,
    RESET = 1 << 10,
    CTR = 1 << 15,
    EVENTS = 0xff80
};  // ISTR, and masks in CNTR
enum { EF = 1 << 7, DPPU = 1 << 15, LOCKED = 1 << 13, RXDP = 1 << 15, USB_IT_RMP = 1 << 5 };

// An endpoint's register. The bits for reception are those for transmission, shifted.
enum { EA = 15, STAT = 3 << 4, DTOG = 1 << 6, DONE = 1 << 7, TX = 0, RX = 8 };
enum { KIND = 1 << 8, TYPE = 3 << 9, BULK = 0, CONTROL = 1 << 9, SETUP = 1 << 11 };
enum { DISABLED = 0, STALL = 1 << 4, NAK = 2 << 4, VALID = 3 << 4 };
enum { TOGGLED = (STAT | DTOG) << RX | STAT | DTOG, EITHER_DONE = DONE << RX | DONE };
enum { COUNT = 0x3ff, BLOCKS_SHIFT = 10, LARGE_BLOCKS = 1 << 15 };  // in a buffer's descriptor

typedef struct {
    uint32_t registers[SIZE / 4];
    bool has_swapped[ENDPOINTS];  // two buffers hold each other up only after the first transaction
} Usb;

static uint32_t load(Peripheral *self, uint32_t offset) {
    uint32_t value;
    bus_read(self, self->settings[MEMORY] + (offset & ~1u) * self->settings[SPACING], 2, &value);
    return value;
}

static void store(Peripheral *self, uint32_t offset, uint32_t value) {
    bus_write(self, self->settings[MEMORY] + (offset & ~1u) * self->settings[SPACING], 2, value);
}

static bool is_double(uint32_t endpoint) {
    return (endpoint & (TYPE | KIND)) == (BULK | KIND);
}

static uint32_t events(const Usb *usb) {
    for (uint32_t index = 0; index < ENDPOINTS; index++) {
        const uint32_t endpoint = usb->registers[index];
        if (endpoint & EITHER_DONE)
            return usb->registers[ISTR / 4] | CTR | (endpoint & DONE << RX ? DIR : 0) | index;
    }
    return usb->registers[ISTR / 4];
}

// The outputs are the interrupts of low and of high priority, and then the two that an F3 can use instead.
static void update(Peripheral *self) {
    const Usb *usb = self->state;
    const uint32_t enabled = usb->registers[CNTR / 4] & EVENTS;
    const bool is_remapped = self->settings[REMAP] && bus_setting(self, self->settings[REMAP]) & USB_IT_RMP;
    bool is_urgent = false;
    for (uint32_t index = 0; index < ENDPOINTS; index++)
        is_urgent |= enabled & CTR && is_double(usb->registers[index]) && usb->registers[index] & EITHER_DONE;
    output_set(self, is_remapped ? 2 : 0, events(usb) & enabled);
    output_set(self, is_remapped ? 3 : 1, is_urgent);
}

static uint32_t direction(const UsbPacket *packet) {
    return packet->token == USB_IN ? TX : RX;
}

// The register that serves the packet, or ENDPOINTS.
static uint32_t find_endpoint(const Usb *usb, const UsbPacket *packet) {
    uint32_t index = 0;
    while (index < ENDPOINTS && ((usb->registers[index] & EA) != packet->endpoint ||
                                 (usb->registers[index] >> direction(packet) & STAT) == DISABLED))
        index++;
    return index;
}

// Where the address of the packet's buffer is. Its count follows.
static uint32_t descriptor_of(const Usb *usb, uint32_t index, const UsbPacket *packet) {
    const uint32_t endpoint = usb->registers[index];
    const bool is_second =
        is_double(endpoint) ? endpoint >> direction(packet) & DTOG : direction(packet) == RX;
    return (usb->registers[BTABLE / 4] & 0xfff8) + 8 * index + (is_second ? 4 : 0);
}

static UsbHandshake handshake(Peripheral *self, const UsbPacket *packet) {
    const Usb *usb = self->state;
    const uint32_t index = find_endpoint(usb, packet);
    if (index == ENDPOINTS || !(usb->registers[DADDR / 4] & EF)) return USB_NAK;
    const uint32_t endpoint = usb->registers[index], status = endpoint >> direction(packet) & STAT;
    if (packet->token == USB_SETUP)
        return (endpoint & TYPE) == CONTROL && !(endpoint & DONE << RX) ? USB_ACK : USB_NAK;
    if (status != VALID) return status == STALL ? USB_STALL : USB_NAK;
    // The other direction's DTOG says which buffer the firmware has.
    if (usb->has_swapped[index] && !((endpoint ^ endpoint >> RX) & DTOG)) return USB_NAK;
    if (packet->token == USB_IN) return USB_ACK;
    const uint32_t count = load(self, descriptor_of(usb, index, packet) + 2),
                   blocks = count >> BLOCKS_SHIFT & 31;
    return packet->size <= (count & LARGE_BLOCKS ? 32 * (blocks + 1) : 2 * blocks) ? USB_ACK : USB_STALL;
}

static void move_bytes(Peripheral *self, uint32_t descriptor, UsbPacket *packet) {
    const uint32_t buffer = load(self, descriptor), count = load(self, descriptor + 2);
    if (packet->token == USB_IN) packet->size = count & COUNT;
    else store(self, descriptor + 2, (count & ~(uint32_t)COUNT) | packet->size);
    for (uint32_t at = 0; at < earlier(packet->size, USB_PACKET_SIZE); at += 2) {
        if (packet->token == USB_IN) {
            const uint32_t pair = load(self, buffer + at);
            packet->bytes[at] = (uint8_t)pair;
            packet->bytes[at + 1] = (uint8_t)(pair >> 8);
        } else {
            store(self, buffer + at, packet->bytes[at] | packet->bytes[at + 1] << 8);
        }
    }
}

static void transact(Peripheral *self, UsbPacket *packet) {
    Usb *usb = self->state;
    const uint32_t index = find_endpoint(usb, packet), shift = direction(packet);
    uint32_t *endpoint = &usb->registers[index];
    move_bytes(self, descriptor_of(usb, index, packet), packet);
    if (packet->token == USB_SETUP) {
        *endpoint = (*endpoint & ~(uint32_t)TOGGLED) | (NAK | DTOG) << RX | NAK | DTOG | SETUP;
    } else {
        if (packet->token == USB_OUT) *endpoint &= ~(uint32_t)SETUP;
        usb->has_swapped[index] = is_double(*endpoint);
        *endpoint ^= (is_double(*endpoint) ? DTOG : DTOG | (VALID ^ NAK)) << shift;
    }
    *endpoint |= DONE << shift;
    update(self);
}

static void reset_bus(Peripheral *self, bool is_over) {
    Usb *usb = self->state;
    if (is_over) return;
    for (uint32_t index = 0; index < ENDPOINTS; index++) usb->registers[index] = usb->has_swapped[index] = 0;
    usb->registers[DADDR / 4] = 0;
    usb->registers[ISTR / 4] |= RESET;
    update(self);
}

static bool is_attached(Peripheral *self) {
    const Usb *usb = self->state;
    return !(usb->registers[CNTR / 4] & (FRES | PDWN | HOST)) &&
           (!self->settings[HAS_PULL_UP] || usb->registers[BCDR / 4] & DPPU);
}

static bool wants_frames(Peripheral *self) {
    const Usb *usb = self->state;
    return usb->registers[CNTR / 4] & SOF;
}

static void start_frame(Peripheral *self) {
    Usb *usb = self->state;
    usb->registers[ISTR / 4] |= SOF;
    update(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Usb *usb = self->state;
    if (transfer->offset == ISTR) {
        transfer->value = events(usb);
        if (!(transfer->value & (CTR | RESET))) usb_empty_poll(self);
    } else if (transfer->offset == FNR) {
        transfer->value = RXDP | LOCKED | usb_frame_number(self);
    } else {
        transfer->value = usb->registers[transfer->offset / 4];
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Usb *usb = self->state;
    const uint32_t index = transfer->offset / 4, old = usb->registers[index], value = merged(old, transfer);
    if (index < ENDPOINTS) {
        usb->registers[index] = (value & (EA | KIND | TYPE)) | ((old ^ transfer->value) & TOGGLED) |
                                (old & value & EITHER_DONE) | (old & SETUP);
        usb->has_swapped[index] &= is_double(value);
    } else if (transfer->offset == ISTR) {
        usb->registers[index] = old & value;
    } else {
        usb->registers[index] = value;
    }
    if (transfer->offset == CNTR && value & FRES) reset_bus(self, false);
    if (transfer->offset == CNTR && value & HOST) left_out(self, "is a USB host");
    update(self);
    usb_changed(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Usb *usb = self->state;
    usb->registers[CNTR / 4] = FRES | PDWN;
}

static const UsbOps controller = {is_attached, reset_bus, handshake, transact, wants_frames, start_frame};
static const SerialOps serial = {.usb = &controller};

const Model stm32_usb = {
    .type = "stm32-usb",
    .keys = {{"memory", 0, 1, UINT32_MAX},
             {"spacing", 1, 1, 2},
             {"pull_up", 1, 0, 1},
             {"remap", 0, 0, UINT32_MAX}},
    .size = SIZE,
    .outputs = 4,
    .state_size = sizeof(Usb),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
};

static bool read_memory(Peripheral *self, Transfer *transfer) {
    const uint32_t *words = self->state;
    transfer->value = words[transfer->offset / 4];
    return true;
}

static bool write_memory(Peripheral *self, const Transfer *transfer) {
    uint32_t *words = self->state;
    words[transfer->offset / 4] = merged(words[transfer->offset / 4], transfer);
    return true;
}

const Model stm32_usb_memory = {
    .type = "stm32-usb-memory",
    .size = 0x400,
    .state_size = 0x400,
    .read = read_memory,
    .write = write_memory,
};

const Model stm32_usb_memory_g0 = {
    .type = "stm32-usb-memory-g0",
    .size = 0x800,
    .state_size = 0x800,
    .read = read_memory,
    .write = write_memory,
};
