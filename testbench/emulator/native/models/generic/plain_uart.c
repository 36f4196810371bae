// A polled UART of any make, which a board file describes register by register. It follows no manual.
//
// Left out: interrupts and overruns. Sending takes no time.
#include "model.h"

enum { RECEIVE, TRANSMIT, STATUS, RX_READY, RX_EMPTY, TX_READY, LATCH_REGISTER, LATCH_MASK };

typedef struct {
    uint32_t latch;  // while its bits of LATCH_MASK are set, a write to TRANSMIT is for the divisor
} Uart;

static bool read(Peripheral *self, Transfer *transfer) {
    const Uart *uart = self->state;
    const uint32_t *settings = self->settings, address = transfer->offset;
    if (address == settings[STATUS])
        transfer->value = settings[TX_READY] | settings[serial_poll(self) ? RX_READY : RX_EMPTY];
    else if (address == settings[RECEIVE]) transfer->value = serial_take(self);
    else if (address == settings[LATCH_REGISTER]) transfer->value = uart->latch;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t *settings = self->settings, address = transfer->offset;
    if (address == settings[TRANSMIT]) {
        if (!(uart->latch & settings[LATCH_MASK])) serial_send(self, (uint8_t)transfer->value);
    } else if (address == settings[LATCH_REGISTER]) {
        uart->latch = transfer->value;
    }
    return true;
}

static uint32_t uses(Peripheral *self) {
    (void)self;
    return USES_RECEIVER;
}

static const SerialOps serial = {.uses = uses};

const Model plain_uart = {
    .type = "plain",
    .keys = {[RECEIVE] = {"receive", 0, 0, UINT32_MAX},
             [TRANSMIT] = {"transmit", 0, 0, UINT32_MAX},
             [STATUS] = {"status", 0, 0, UINT32_MAX},
             [RX_READY] = {"rx_ready", 0, 0, UINT32_MAX},
             [RX_EMPTY] = {"rx_empty", 0, 0, UINT32_MAX},
             [TX_READY] = {"tx_ready", 0, 0, UINT32_MAX},
             [LATCH_REGISTER] = {"latch_register", 0, 0, UINT32_MAX},
             [LATCH_MASK] = {"latch_mask", 0, 0, UINT32_MAX}},
    .byte_registers = true,
    .state_size = sizeof(Uart),
    .serial = &serial,
    .read = read,
    .write = write,
};
