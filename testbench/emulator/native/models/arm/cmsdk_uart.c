// Arm's APB UART: "Cortex-M System Design Kit Technical Reference Manual", DDI 0479, section 4.3.
//
// Left out: the baud rate, the overrun interrupts and the test mode. Sending takes no time, as in QEMU.
#include "model.h"

enum { DATA = 0x00, STATE = 0x04, CONTROL = 0x08, INTERRUPTS = 0x0c, BAUD_DIVIDER = 0x10 };
enum { RX_FULL = 2, RX_OVERRUN = 8 };                        // STATE
enum { RX_ENABLE = 2, TX_INTERRUPT = 4, RX_INTERRUPT = 8 };  // CONTROL
enum { TX_EVENT = 1, RX_EVENT = 2 };                         // INTERRUPTS
enum { RX_OUTPUT, TX_OUTPUT, OUTPUTS };

typedef struct {
    uint32_t control, events, baud_divider;
    bool overrun;
} Uart;

static void update_interrupts(Peripheral *self) {
    const Uart *uart = self->state;
    output_set(self, RX_OUTPUT, uart->events & RX_EVENT);
    output_set(self, TX_OUTPUT, uart->events & TX_EVENT);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Uart *uart = self->state;
    switch (transfer->offset) {
    case DATA: transfer->value = serial_take(self); break;
    case STATE: transfer->value = (serial_poll(self) ? RX_FULL : 0) | (uart->overrun ? RX_OVERRUN : 0); break;
    case CONTROL: transfer->value = uart->control; break;
    case INTERRUPTS: transfer->value = uart->events; break;
    case BAUD_DIVIDER: transfer->value = uart->baud_divider; break;
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Uart *uart = self->state;
    switch (transfer->offset) {
    case DATA:
        serial_send(self, (uint8_t)transfer->value);
        if (!(uart->control & TX_INTERRUPT)) return true;
        uart->events |= TX_EVENT;
        break;
    case STATE: uart->overrun &= !(transfer->value & RX_OVERRUN); break;
    case CONTROL:
        uart->control = merged(uart->control, transfer);
        serial_uses_changed(self);
        break;
    case INTERRUPTS: uart->events &= ~transfer->value; break;
    case BAUD_DIVIDER: uart->baud_divider = merged(uart->baud_divider, transfer); break;
    }
    update_interrupts(self);
    return true;
}

static uint32_t uses(Peripheral *self) {
    const Uart *uart = self->state;
    return (uart->control & RX_ENABLE ? USES_RECEIVER : 0) |
           (uart->control & RX_INTERRUPT ? USES_INTERRUPT : 0);
}

static void received(Peripheral *self, uint8_t byte) {
    (void)byte;
    Uart *uart = self->state;
    if (uart->control & RX_INTERRUPT) uart->events |= RX_EVENT;
    update_interrupts(self);
}

static bool overrun(Peripheral *self) {
    Uart *uart = self->state;
    uart->overrun = true;
    return true;
}

static const SerialOps serial = {.uses = uses, .received = received, .overrun = overrun};

const Model cmsdk_uart = {
    .type = "cmsdk",
    .size = 0x14,
    .outputs = OUTPUTS,
    .state_size = sizeof(Uart),
    .serial = &serial,
    .read = read,
    .write = write,
};
