// Arm's PL011 with FIFOs of 32 bytes: "PrimeCell UART (PL011) Technical Reference Manual", DDI 0183, and the
// RP2040 Datasheet, section 4.2.
//
// Left out: the baud rate, word length and parity, since bytes take the line's time and are never damaged;
// breaks; the modem's pins and flow control; IrDA; and the overrun's bit in DR. The loopback gets no verdict.
#include "model.h"

enum { DR = 0x00, RSR = 0x04, FR = 0x18, LCR_H = 0x2c, CR = 0x30, IFLS = 0x34, IMSC = 0x38, RIS = 0x3c };
enum { MIS = 0x40, ICR = 0x44, DMACR = 0x48, SIZE = 0x4c };
enum { CTS = 1, BUSY = 1 << 3, RXFE = 1 << 4, TXFF = 1 << 5, RXFF = 1 << 6, TXFE = 1 << 7 };  // FR
enum { UARTEN = 1, LBE = 1 << 7, TXE = 1 << 8, RXE = 1 << 9 };                                // CR
enum { RX = 1 << 4, TX = 1 << 5, TIMEOUT = 1 << 6, OVERRUN = 1 << 10 };                       // interrupts
enum { RSR_OVERRUN = 1 << 3, FEN = 1 << 4, RXDMAE = 1, TXDMAE = 2 };
enum { TX_LEVEL_SHIFT = 0, RX_LEVEL_SHIFT = 3, BOTH_LEVELS_HALF = 0x12 };
enum { FIFO_DEPTH = 32, TIMEOUT_BITS = 32, TIMEOUT_ALARM = 0 };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint8_t unsent[FIFO_DEPTH], first, unsent_count;  // behind the byte that is on the line
    bool has_dma_channel;                             // one has asked for a byte since the reset
} Uart;

#define REGISTER(offset) uart->registers[(offset) / 4]

static uint32_t fifo_depth(Peripheral *self) {
    const Uart *uart = self->state;
    return REGISTER(LCR_H) & FEN ? FIFO_DEPTH : 1;
}

static uint32_t level(const Uart *uart, uint32_t shift) {
    static const uint8_t bytes[] = {4, 8, 16, 24, 28, 28, 28, 28};
    if (!(REGISTER(LCR_H) & FEN)) return shift == RX_LEVEL_SHIFT ? 1 : 0;
    return bytes[REGISTER(IFLS) >> shift & 7];
}

static bool is_enabled(const Uart *uart, uint32_t direction) {
    return REGISTER(CR) & UARTEN && REGISTER(CR) & direction;
}

static bool wants_dma(Peripheral *self, bool is_write) {
    const Uart *uart = self->state;
    if (is_write) return REGISTER(DMACR) & TXDMAE && uart->unsent_count < fifo_depth(self);
    return REGISTER(DMACR) & RXDMAE && serial_waiting(self);
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    Uart *uart = self->state;
    if (offset != DR) return false;
    if (!is_write && !uart->has_dma_channel) {
        uart->has_dma_channel = true;
        serial_uses_changed(self);
    }
    return wants_dma(self, is_write);
}

// The transmitter interrupts as its FIFO falls to the level, and not for being below it.
static void update(Peripheral *self) {
    Uart *uart = self->state;
    if (uart->unsent_count && is_enabled(uart, TXE) && !serial_is_transmitting(self)) {
        serial_transmit(self, uart->unsent[uart->first]);
        uart->first = (uart->first + 1) % FIFO_DEPTH;
        if (--uart->unsent_count == level(uart, TX_LEVEL_SHIFT)) REGISTER(RIS) |= TX;
    }
    output_set(self, 0, REGISTER(RIS) & REGISTER(IMSC));
    if (wants_dma(self, false) || wants_dma(self, true)) signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static uint8_t take(Peripheral *self) {
    Uart *uart = self->state;
    const uint8_t byte = serial_take(self);
    if (serial_waiting(self) < level(uart, RX_LEVEL_SHIFT)) REGISTER(RIS) &= ~(uint32_t)RX;
    if (!serial_waiting(self)) {
        REGISTER(RIS) &= ~(uint32_t)TIMEOUT;
        alarm_at(self, TIMEOUT_ALARM, NEVER);
    }
    update(self);
    return byte;
}

static uint32_t flags(Peripheral *self) {
    const Uart *uart = self->state;
    const bool has_byte = serial_poll(self) && is_enabled(uart, RXE);
    const uint32_t depth = fifo_depth(self);
    return CTS | (has_byte ? 0 : RXFE) | (has_byte && later(serial_waiting(self), 1) >= depth ? RXFF : 0) |
           (uart->unsent_count ? BUSY : TXFE) | (uart->unsent_count >= depth ? TXFF : 0) |
           (serial_is_transmitting(self) ? BUSY : 0);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Uart *uart = self->state;
    switch (transfer->offset) {
    case DR: transfer->value = take(self); break;
    case FR: transfer->value = flags(self); break;
    case MIS: transfer->value = REGISTER(RIS) & REGISTER(IMSC); break;
    case RIS:  // a byte that the line holds back for firmware that polls has waited for long
        transfer->value = REGISTER(RIS);
        if (serial_poll(self) && !serial_waiting(self))
            transfer->value |= REGISTER(LCR_H) & FEN ? TIMEOUT : RX | TIMEOUT;
        break;
    default: transfer->value = REGISTER(transfer->offset);
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == DR) {
        if (REGISTER(CR) & LBE) unsupported(self, "sends through the loopback");
        if (uart->unsent_count < fifo_depth(self))
            uart->unsent[(uart->first + uart->unsent_count++) % FIFO_DEPTH] = (uint8_t)transfer->value;
        if (uart->unsent_count > level(uart, TX_LEVEL_SHIFT)) REGISTER(RIS) &= ~(uint32_t)TX;
    } else if (offset == RSR) {
        REGISTER(RSR) = 0;
    } else if (offset == ICR) {
        REGISTER(RIS) &= ~transfer->value;
    } else if (offset != RIS) {
        const uint32_t old = REGISTER(offset);
        REGISTER(offset) = merged(old, transfer);
        if ((old ^ REGISTER(offset)) & ~(uint32_t)(offset == IMSC ? TX : 0)) serial_uses_changed(self);
    }
    update(self);
    return true;
}

// Drivers set RXDMAE whether they use DMA or not, so a channel must have asked too.
static uint32_t uses(Peripheral *self) {
    const Uart *uart = self->state;
    if (!is_enabled(uart, RXE)) return 0;
    return USES_RECEIVER | (REGISTER(IMSC) & (RX | TIMEOUT) ? USES_INTERRUPT : 0) |
           (REGISTER(DMACR) & RXDMAE && uart->has_dma_channel ? USES_RX_DMA : 0);
}

static void received(Peripheral *self, uint8_t byte) {
    (void)byte;
    Uart *uart = self->state;
    if (serial_waiting(self) >= level(uart, RX_LEVEL_SHIFT)) REGISTER(RIS) |= RX;
    alarm_at(self, TIMEOUT_ALARM, clock_now(self) + serial_bit_cycles(self, TIMEOUT_BITS));
    update(self);
}

static bool overrun(Peripheral *self) {
    Uart *uart = self->state;
    REGISTER(RSR) |= RSR_OVERRUN;
    REGISTER(RIS) |= OVERRUN;
    return false;
}

static void time_out(Peripheral *self, uint32_t slot) {
    (void)slot;
    Uart *uart = self->state;
    if (serial_waiting(self)) REGISTER(RIS) |= TIMEOUT;
    update(self);
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Uart *uart = self->state;
    REGISTER(CR) = TXE | RXE;
    REGISTER(IFLS) = BOTH_LEVELS_HALF;
    serial_flush(self);
}

static const SerialOps serial = {
    .uses = uses,
    .fifo_depth = fifo_depth,
    .received = received,
    .overrun = overrun,
    .sent = update,
};

const Model arm_pl011 = {
    .type = "pl011",
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Uart),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = time_out,
    .requests_dma = requests_dma,
};
