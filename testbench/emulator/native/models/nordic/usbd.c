// The USB device controller of the nRF52840: its product specification, section "USBD".
//
// Left out: isochronous endpoints, suspend, and tasks that PPI starts. EasyDMA takes no time.
#include <string.h>

#include "nordic.h"

enum { STARTEPIN = 0x004, STARTEPOUT = 0x028, EP0RCVOUT = 0x04c, EP0STATUS = 0x050, EP0STALL = 0x054 };
enum { EVENTCAUSE = 0x400 };
enum { HALTED_EPIN = 0x420, HALTED_EPOUT = 0x444, EPSTATUS = 0x468, EPDATASTATUS = 0x46c, USBADDR = 0x470 };
enum { BMREQUESTTYPE = 0x480, BREQUEST = 0x484, WVALUEL = 0x488, SIZE_EPOUT = 0x4a0 };
enum { USBPULLUP = 0x504, EPINEN = 0x510, EPOUTEN = 0x514, EPSTALL = 0x518, FRAMECNTR = 0x520 };
enum {
    EPIN = 0x600,
    EPOUT = 0x700,
    PTR = 0,
    MAXCNT = 4,
    AMOUNT = 8,
    CHANNEL_SIZE = 0x14,
    REGISTERS_END = 0x7b0
};
enum {
    USBRESET = 0x100,
    STARTED = 0x104,
    ENDEPIN = 0x108,
    EP0DATADONE = 0x128,
    ENDEPOUT = 0x130,
    SOF = 0x154
};
enum { USBEVENT = 0x158, EP0SETUP = 0x15c, EPDATA = 0x160 };
enum {
    DONE_STARTS_IN = 1,
    DONE_STARTS_OUT = 2,
    DONE_STARTS_STATUS = 4,
    END_STARTS_STATUS = 8,
    END_STARTS_RCVOUT = 16
};
enum { READY = 1 << 11, IS_IN = 1 << 7, STALLS = 1 << 8, SET_ADDRESS = 5, ENDPOINTS = 8, OUT_SHIFT = 16 };

typedef struct {
    uint8_t bytes[USB_PACKET_SIZE];
    uint32_t size;
    bool is_ready;  // for the host: it holds a packet to send, or has room for one
    bool is_stalled;
} Endpoint;

typedef struct {
    Block block;  // only for events, as this block has more settings than others
    uint32_t registers[(REGISTERS_END - EVENTCAUSE) / 4];
    Endpoint in[ENDPOINTS], out[ENDPOINTS];
    bool allows_status;
} Usbd;

#define REGISTER(offset) (usbd->registers[((offset)-EVENTCAUSE) / 4])

static void load_buffer(Peripheral *self, uint32_t number) {
    Usbd *usbd = self->state;
    Endpoint *endpoint = &usbd->in[number];
    const uint32_t channel = EPIN + CHANNEL_SIZE * number;
    endpoint->size = REGISTER(channel + AMOUNT) =
        (uint32_t)earlier(REGISTER(channel + MAXCNT), USB_PACKET_SIZE);
    for (uint32_t at = 0; at < endpoint->size; at++)
        endpoint->bytes[at] = dma_read(self, REGISTER(channel + PTR) + at);
    endpoint->is_ready = true;
    REGISTER(EPSTATUS) |= 1u << number;
    raise_event(self, &usbd->block, STARTED);
    raise_event(self, &usbd->block, ENDEPIN + 4 * number);
}

static void store_buffer(Peripheral *self, uint32_t number) {
    Usbd *usbd = self->state;
    Endpoint *endpoint = &usbd->out[number];
    const uint32_t channel = EPOUT + CHANNEL_SIZE * number;
    REGISTER(channel + AMOUNT) = (uint32_t)earlier(REGISTER(channel + MAXCNT), endpoint->size);
    for (uint32_t at = 0; at < REGISTER(channel + AMOUNT); at++)
        dma_write(self, REGISTER(channel + PTR) + at, endpoint->bytes[at]);
    if (number || usbd->block.shorts & END_STARTS_RCVOUT) endpoint->is_ready = true;
    if (!number && usbd->block.shorts & END_STARTS_STATUS) usbd->allows_status = true;
    REGISTER(EPSTATUS) |= 1u << (OUT_SHIFT + number);
    raise_event(self, &usbd->block, STARTED);
    raise_event(self, &usbd->block, ENDEPOUT + 4 * number);
}

// The controller does a control transfer's status stage by itself, once the firmware allows that.
static bool is_status_stage(const Usbd *usbd, const UsbPacket *packet) {
    return !packet->endpoint && (packet->token == USB_IN) != !!(REGISTER(BMREQUESTTYPE) & IS_IN);
}

static UsbHandshake handshake(Peripheral *self, const UsbPacket *packet) {
    const Usbd *usbd = self->state;
    const uint32_t number = packet->endpoint;
    if (packet->token == USB_SETUP) return USB_ACK;
    if (number >= ENDPOINTS || !(REGISTER(packet->token == USB_IN ? EPINEN : EPOUTEN) >> number & 1))
        return USB_NAK;
    const Endpoint *endpoint = packet->token == USB_IN ? &usbd->in[number] : &usbd->out[number];
    if (endpoint->is_stalled) return USB_STALL;
    return (is_status_stage(usbd, packet) ? usbd->allows_status : endpoint->is_ready) ? USB_ACK : USB_NAK;
}

static void receive_setup(Peripheral *self, const UsbPacket *packet) {
    Usbd *usbd = self->state;
    for (uint32_t at = 0; at < packet->size; at++) REGISTER(BMREQUESTTYPE + 4 * at) = packet->bytes[at];
    usbd->in[0] = usbd->out[0] = (Endpoint){0};
    usbd->allows_status = !REGISTER(BMREQUESTTYPE) && REGISTER(BREQUEST) == SET_ADDRESS;
    if (usbd->allows_status) REGISTER(USBADDR) = REGISTER(WVALUEL);
    raise_event(self, &usbd->block, EP0SETUP);
}

static void move_data(Peripheral *self, UsbPacket *packet) {
    Usbd *usbd = self->state;
    const uint32_t number = packet->endpoint;
    Endpoint *endpoint = packet->token == USB_IN ? &usbd->in[number] : &usbd->out[number];
    endpoint->is_ready = false;
    if (packet->token == USB_IN) {
        memcpy(packet->bytes, endpoint->bytes, endpoint->size);
        packet->size = endpoint->size;
    } else {
        memcpy(endpoint->bytes, packet->bytes, packet->size);
        endpoint->size = REGISTER(SIZE_EPOUT + 4 * number) = packet->size;
    }
    raise_event(self, &usbd->block, number ? EPDATA : EP0DATADONE);
    if (number) {
        REGISTER(EPDATASTATUS) |= 1u << (number + (packet->token == USB_IN ? 0 : OUT_SHIFT));
        return;
    }
    if (usbd->block.shorts & DONE_STARTS_IN) load_buffer(self, 0);
    if (usbd->block.shorts & DONE_STARTS_OUT) store_buffer(self, 0);
    if (usbd->block.shorts & DONE_STARTS_STATUS) usbd->allows_status = true;
}

static void transact(Peripheral *self, UsbPacket *packet) {
    if (packet->token == USB_SETUP) receive_setup(self, packet);
    else if (!is_status_stage(self->state, packet)) move_data(self, packet);
}

static void reset_bus(Peripheral *self, bool is_over) {
    Usbd *usbd = self->state;
    if (is_over) return;
    memset(usbd->in, 0, sizeof usbd->in);
    memset(usbd->out, 0, sizeof usbd->out);
    REGISTER(EPINEN) = REGISTER(EPOUTEN) = 1;
    REGISTER(USBADDR) = REGISTER(EPDATASTATUS) = 0;
    raise_event(self, &usbd->block, USBRESET);
}

static bool is_attached(Peripheral *self) {
    const Usbd *usbd = self->state;
    return REGISTER(ENABLE) & REGISTER(USBPULLUP) & 1;
}

static bool wants_frames(Peripheral *self) {
    const Usbd *usbd = self->state;
    return usbd->block.interrupts & event_bit(SOF);
}

static void start_frame(Peripheral *self) {
    Usbd *usbd = self->state;
    raise_event(self, &usbd->block, SOF);
}

// Whether the offset is that of one of `count` registers from `first` on, and of which.
static bool is_among(uint32_t offset, uint32_t first, uint32_t count, uint32_t *index) {
    *index = (offset - first) / 4;
    return *index < count;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Usbd *usbd = self->state;
    const uint32_t offset = transfer->offset;
    uint32_t index;
    if (offset == EP0SETUP && !(usbd->block.events & (event_bit(EP0SETUP) | event_bit(EPDATA))))
        usb_empty_poll(self);
    if (offset < EVENTCAUSE) return block_read(self, &usbd->block, transfer, false);
    if (is_among(offset, HALTED_EPIN, ENDPOINTS, &index)) {
        transfer->value = usbd->in[index].is_stalled;
    } else if (is_among(offset, HALTED_EPOUT, ENDPOINTS, &index)) {
        transfer->value = usbd->out[index].is_stalled;
    } else {
        transfer->value = offset == FRAMECNTR ? usb_frame_number(self) : REGISTER(offset);
    }
    return true;
}

static void start_task(Peripheral *self, uint32_t offset) {
    Usbd *usbd = self->state;
    uint32_t index;
    if (is_among(offset, STARTEPIN, ENDPOINTS, &index)) load_buffer(self, index);
    else if (is_among(offset, STARTEPOUT, ENDPOINTS, &index)) store_buffer(self, index);
    else if (offset == EP0RCVOUT) usbd->out[0].is_ready = true;
    else if (offset == EP0STATUS) usbd->allows_status = true;
    else if (offset == EP0STALL) usbd->in[0].is_stalled = usbd->out[0].is_stalled = true;
}

static void write_register(Peripheral *self, uint32_t offset, uint32_t value) {
    Usbd *usbd = self->state;
    uint32_t index;
    if (offset == EVENTCAUSE || offset == EPSTATUS || offset == EPDATASTATUS) {
        REGISTER(offset) &= ~value;
    } else if (is_among(offset, SIZE_EPOUT, ENDPOINTS, &index)) {  // any write makes room for a packet
        if (index) usbd->out[index].is_ready = true;
    } else if (offset == EPSTALL) {
        (value & IS_IN ? usbd->in : usbd->out)[value % ENDPOINTS].is_stalled = value & STALLS;
    } else {
        if (offset == ENABLE && value & ~REGISTER(ENABLE) & 1) {
            REGISTER(EVENTCAUSE) |= READY;
            signal_send(self, SIGNAL_USB_ENABLED, 0);
            raise_event(self, &usbd->block, USBEVENT);
        }
        REGISTER(offset) = value;
    }
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Usbd *usbd = self->state;
    if (triggers_task(transfer)) start_task(self, transfer->offset);
    else if (transfer->offset >= EVENTCAUSE) write_register(self, transfer->offset, transfer->value);
    else if (!block_write(self, &usbd->block, transfer)) return false;
    usb_changed(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Usbd *usbd = self->state;
    REGISTER(EPINEN) = REGISTER(EPOUTEN) = 1;
}

static const UsbOps controller = {is_attached, reset_bus, handshake, transact, wants_frames, start_frame};
static const SerialOps serial = {.usb = &controller};

const Model nrf_usbd = {
    .type = "nrf-usbd",
    .size = REGISTERS_END,
    .outputs = 1,
    .state_size = sizeof(Usbd),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
};
