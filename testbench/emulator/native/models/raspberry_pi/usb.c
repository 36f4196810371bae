// The RP2040's USB controller as a device, with its dual-port RAM: the RP2040 datasheet, section 4.1.
//
// Left out: the host mode, isochronous endpoints, suspend, and the interrupts for a NAK or a stall.
#include <string.h>

#include "model.h"

// In the RAM. Each endpoint has a word for IN and then one for OUT, and so a bit each in some registers.
enum {
    ENDPOINT_CONTROL = 0x00,
    BUFFER_CONTROL = 0x80,
    EP0_BUFFER = 0x100,
    RAM_SIZE = 0x1000,
    BUFFER_SIZE = 64
};
enum { PER_TWO_BUFFERS = 1 << 28, PER_BUFFER = 1 << 29, DOUBLE_BUFFERED = 1 << 30, BUFFER_ADDRESS = 0xffc0 };
#define ENABLE (1u << 31)
enum {
    LENGTH = 0x3ff,
    AVAILABLE = 1 << 10,
    STALL = 1 << 11,
    SELECT_FIRST = 1 << 12,
    LAST = 1 << 14,
    FULL = 1 << 15
};

enum { REGISTERS = 0x10000 };
enum { MAIN_CTRL = 0x40, SOF_RD = 0x48, SIE_CTRL = 0x4c, SIE_STATUS = 0x50, BUFF_STATUS = 0x58 };
enum { BUFF_CPU_SHOULD_HANDLE = 0x5c, EP_ABORT = 0x60, EP_ABORT_DONE = 0x64, EP_STALL_ARM = 0x68 };
enum { EP_STATUS_STALL_NAK = 0x70, INTR = 0x8c, INTE = 0x90, INTF = 0x94, INTS = 0x98, REGISTERS_END = 0x9c };
enum { CONTROLLER_EN = 1, HOST_NDEVICE = 2, PULLUP_EN = 1 << 16 };
// SIE_STATUS
enum {
    VBUS_DETECTED = 1,
    LINE_J = 1 << 2,
    CONNECTED = 1 << 16,
    SETUP_REC = 1 << 17,
    TRANS_COMPLETE = 1 << 18,
    BUS_RESET = 1 << 19
};
enum {
    ON_TRANS_COMPLETE = 1 << 3,
    ON_BUFFER = 1 << 4,
    ON_BUS_RESET = 1 << 12,
    ON_CONNECTION = 1 << 13
};  // INTR
enum { ON_SETUP = 1 << 16, ON_FRAME = 1 << 17 };

typedef struct {
    uint32_t ram[RAM_SIZE / 4], registers[REGISTERS_END / 4];
    uint32_t uses_second;  // the buffer that each endpoint's next packet has
    uint32_t done_again;   // the other buffer was done too before BUFF_STATUS was cleared
    bool has_new_frame, is_connected;
} Usb;

#define REGISTER(offset) (usb->registers[(offset) / 4])

static uint32_t events(const Usb *usb) {
    const uint32_t status = REGISTER(SIE_STATUS);
    return (status & TRANS_COMPLETE ? ON_TRANS_COMPLETE : 0) | (REGISTER(BUFF_STATUS) ? ON_BUFFER : 0) |
           (status & BUS_RESET ? ON_BUS_RESET : 0) | (status & CONNECTED ? ON_CONNECTION : 0) |
           (status & SETUP_REC ? ON_SETUP : 0) | (usb->has_new_frame ? ON_FRAME : 0);
}

static uint32_t interrupts(const Usb *usb) {
    return (events(usb) & REGISTER(INTE)) | REGISTER(INTF);
}

static void update(Peripheral *self) {
    output_set(self, 0, interrupts(self->state));
}

static uint32_t index_of(const UsbPacket *packet) {
    return 2 * packet->endpoint + (packet->token != USB_IN);
}

// Endpoint 0 has no such word. SIE_CTRL has the same three bits for it, in the same places.
static uint32_t endpoint_control(const Usb *usb, uint32_t index) {
    if (index >= 2) return usb->ram[ENDPOINT_CONTROL / 4 + index];
    return ENABLE | EP0_BUFFER | (REGISTER(SIE_CTRL) & (PER_TWO_BUFFERS | PER_BUFFER | DOUBLE_BUFFERED));
}

static bool uses_second(const Usb *usb, uint32_t index) {
    return endpoint_control(usb, index) & DOUBLE_BUFFERED && usb->uses_second >> index & 1;
}

static UsbHandshake handshake(Peripheral *self, const UsbPacket *packet) {
    const Usb *usb = self->state;
    const uint32_t index = index_of(packet), buffers = usb->ram[BUFFER_CONTROL / 4 + index];
    if (packet->token == USB_SETUP) return USB_ACK;
    if (!(endpoint_control(usb, index) & ENABLE) || REGISTER(EP_ABORT) >> index & 1) return USB_NAK;
    if (buffers & STALL && (packet->endpoint || REGISTER(EP_STALL_ARM) >> index & 1)) return USB_STALL;
    return buffers >> (uses_second(usb, index) ? 16 : 0) & AVAILABLE ? USB_ACK : USB_NAK;
}

static void report_buffer(Usb *usb, uint32_t bit, bool is_second) {
    if (REGISTER(BUFF_STATUS) & bit) {
        usb->done_again |= bit;
        return;
    }
    REGISTER(BUFF_STATUS) |= bit;
    REGISTER(BUFF_CPU_SHOULD_HANDLE) = (REGISTER(BUFF_CPU_SHOULD_HANDLE) & ~bit) | (is_second ? bit : 0);
}

static void move_data(Usb *usb, UsbPacket *packet) {
    const uint32_t index = index_of(packet), control = endpoint_control(usb, index);
    const bool is_second = uses_second(usb, index);
    const uint32_t shift = is_second ? 16 : 0;
    uint32_t *buffers = &usb->ram[BUFFER_CONTROL / 4 + index];
    uint32_t buffer = *buffers >> shift & 0xffff;
    uint8_t *bytes =
        (uint8_t *)usb->ram + ((control & BUFFER_ADDRESS) + (is_second ? BUFFER_SIZE : 0)) % RAM_SIZE;
    if (packet->token == USB_IN) {
        packet->size = buffer & LENGTH;
        memcpy(packet->bytes, bytes, BUFFER_SIZE);
        buffer &= ~(uint32_t)(AVAILABLE | FULL);
    } else {
        memcpy(bytes, packet->bytes, packet->size);
        buffer = (buffer & ~(uint32_t)(AVAILABLE | LENGTH)) | FULL | packet->size;
    }
    *buffers = (*buffers & ~(0xffffu << shift)) | buffer << shift;
    if (control & DOUBLE_BUFFERED) usb->uses_second ^= 1u << index;
    if (control & PER_BUFFER || (control & PER_TWO_BUFFERS && is_second))
        report_buffer(usb, 1u << index, is_second);
    if (buffer & LAST) REGISTER(SIE_STATUS) |= TRANS_COMPLETE;
}

static void transact(Peripheral *self, UsbPacket *packet) {
    Usb *usb = self->state;
    if (packet->token == USB_SETUP) {
        memcpy(usb->ram, packet->bytes, packet->size);
        REGISTER(SIE_STATUS) |= SETUP_REC;
        REGISTER(EP_STALL_ARM) = 0;
    } else {
        move_data(usb, packet);
    }
    update(self);
}

static void reset_bus(Peripheral *self, bool is_over) {
    Usb *usb = self->state;
    if (is_over) return;
    REGISTER(SIE_STATUS) |= BUS_RESET | (usb->is_connected ? 0 : CONNECTED);
    usb->is_connected = true;
    update(self);
}

static bool is_attached(Peripheral *self) {
    const Usb *usb = self->state;
    return (REGISTER(MAIN_CTRL) & (CONTROLLER_EN | HOST_NDEVICE)) == CONTROLLER_EN &&
           REGISTER(SIE_CTRL) & PULLUP_EN;
}

static bool wants_frames(Peripheral *self) {
    const Usb *usb = self->state;
    return REGISTER(INTE) & ON_FRAME;
}

static void start_frame(Peripheral *self) {
    Usb *usb = self->state;
    usb->has_new_frame = true;
    update(self);
}

static uint32_t read_register(Peripheral *self, uint32_t offset) {
    Usb *usb = self->state;
    switch (offset) {
    case SOF_RD:
        usb->has_new_frame = false;
        update(self);
        return usb_frame_number(self);
    case SIE_STATUS:
        return REGISTER(SIE_STATUS) | VBUS_DETECTED | LINE_J | (usb->is_connected ? CONNECTED : 0);
    case EP_ABORT_DONE: return REGISTER(EP_ABORT);
    case INTR:
    case INTS:
        if (!(events(usb) & (ON_BUFFER | ON_SETUP | ON_BUS_RESET))) usb_empty_poll(self);
        return offset == INTR ? events(usb) : interrupts(usb);
    default: return REGISTER(offset);
    }
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Usb *usb = self->state;
    if (transfer->offset < RAM_SIZE) transfer->value = usb->ram[transfer->offset / 4];
    else if (transfer->offset >= REGISTERS)
        transfer->value = read_register(self, transfer->offset - REGISTERS);
    else return false;
    return true;
}

static void write_register(Peripheral *self, const Transfer *transfer) {
    Usb *usb = self->state;
    const uint32_t offset = transfer->offset - REGISTERS, bits = transfer->value;
    if (offset == BUFF_STATUS) {
        const uint32_t again = usb->done_again & bits;
        REGISTER(BUFF_STATUS) &= ~bits | again;
        REGISTER(BUFF_CPU_SHOULD_HANDLE) ^= again;
        usb->done_again &= ~bits;
    } else if (offset == SIE_STATUS || offset == EP_STATUS_STALL_NAK) {
        REGISTER(offset) &= ~bits;
    } else {
        REGISTER(offset) = merged(REGISTER(offset), transfer);
    }
    if (offset == MAIN_CTRL && REGISTER(offset) & HOST_NDEVICE) left_out(self, "is a USB host");
    usb->is_connected &= is_attached(self);
    update(self);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Usb *usb = self->state;
    const uint32_t offset = transfer->offset;
    if (offset < RAM_SIZE) {
        usb->ram[offset / 4] = merged(usb->ram[offset / 4], transfer);
        if (offset >= EP0_BUFFER) return true;
        if (offset >= BUFFER_CONTROL && transfer->value & SELECT_FIRST)
            usb->uses_second &= ~(1u << (offset - BUFFER_CONTROL) / 4);
    } else if (offset >= REGISTERS) {
        write_register(self, transfer);
    } else {
        return false;
    }
    usb_changed(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    usb_changed(self);
}

static const UsbOps controller = {is_attached, reset_bus, handshake, transact, wants_frames, start_frame};
static const SerialOps serial = {.usb = &controller};

const Model rp2040_usb = {
    .type = "rp2040-usb",
    .size = REGISTERS + REGISTERS_END,
    .outputs = 1,
    .state_size = sizeof(Usb),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
};
