// The 16550 UART with registers one byte apart: Texas Instruments' "PC16550D" data sheet, SNLS378, section
// 8.6.
//
// Left out: the baud rate, the FIFO's trigger levels, the modem lines and loopback. Sending takes no time, as
// in QEMU.
#include "model.h"

enum { DATA = 0, IER = 1, IIR = 2, FCR = 2, LCR = 3, LSR = 5, SIZE = 8 };
enum { RX_INTERRUPT = 1, TX_INTERRUPT = 2 };                                    // IER
enum { NOTHING_PENDING = 1, TX_PENDING = 2, RX_PENDING = 4, HAS_FIFO = 0xc0 };  // IIR
enum { FIFO_ENABLE = 1, DIVISOR_LATCH = 0x80 };                                 // FCR and LCR
enum { RX_READY = 1, OVERRUN = 2, TX_EMPTY = 0x60 };                            // LSR
enum { FIFO_DEPTH = 16 };

typedef struct {
    uint8_t registers[SIZE], divisor[2];
    bool overrun, tx_event;
} Uart;

static uint32_t pending(const Peripheral *self) {
    const Uart *uart = self->state;
    if (uart->registers[IER] & RX_INTERRUPT && serial_waiting(self)) return RX_PENDING;
    return uart->registers[IER] & TX_INTERRUPT && uart->tx_event ? TX_PENDING : NOTHING_PENDING;
}

static void update_interrupt(Peripheral *self) {
    output_set(self, 0, pending(self) != NOTHING_PENDING);
}

static bool is_divisor(const Uart *uart, uint32_t offset) {
    return offset <= IER && uart->registers[LCR] & DIVISOR_LATCH;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t offset = transfer->offset;
    if (is_divisor(uart, offset)) {
        transfer->value = uart->divisor[offset];
    } else if (offset == LSR) {
        transfer->value = TX_EMPTY | (serial_poll(self) ? RX_READY : 0) | (uart->overrun ? OVERRUN : 0);
        uart->overrun = false;
    } else if (offset == DATA) {
        transfer->value = serial_take(self);
        update_interrupt(self);
    } else if (offset == IIR) {
        transfer->value = pending(self) | (uart->registers[FCR] & FIFO_ENABLE ? HAS_FIFO : 0);
        uart->tx_event &= pending(self) != TX_PENDING;
        update_interrupt(self);
    } else {
        if (offset > LCR) outside_read(self, offset);
        transfer->value = uart->registers[offset];
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t offset = transfer->offset;
    const uint8_t value = (uint8_t)transfer->value;
    if (is_divisor(uart, offset)) {
        uart->divisor[offset] = value;
    } else if (offset == DATA) {
        serial_send(self, value);
        uart->tx_event = true;
    } else if (offset == IER) {
        uart->tx_event |= (value & ~uart->registers[IER] & TX_INTERRUPT) != 0;
        uart->registers[IER] = value & 0xf;
        serial_uses_changed(self);
    } else {
        uart->registers[offset] = value;
    }
    update_interrupt(self);
    return true;
}

static uint32_t uses(Peripheral *self) {
    const Uart *uart = self->state;
    return USES_RECEIVER | (uart->registers[IER] & RX_INTERRUPT ? USES_INTERRUPT : 0);
}

static uint32_t fifo_depth(Peripheral *self) {
    const Uart *uart = self->state;
    return uart->registers[FCR] & FIFO_ENABLE ? FIFO_DEPTH : 1;
}

static void received(Peripheral *self, uint8_t byte) {
    (void)byte;
    update_interrupt(self);
}

static bool overrun(Peripheral *self) {
    Uart *uart = self->state;
    uart->overrun = true;
    return fifo_depth(self) == 1;
}

static const SerialOps serial = {
    .uses = uses, .fifo_depth = fifo_depth, .received = received, .overrun = overrun};

const Model ns16550 = {
    .type = "ns16550",
    .size = SIZE,
    .byte_registers = true,
    .outputs = 1,
    .state_size = sizeof(Uart),
    .serial = &serial,
    .read = read,
    .write = write,
};
