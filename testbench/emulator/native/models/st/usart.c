// ST's USART and LPUART. With SR and DR: RM0090 (STM32F4), section 30. With ISR, RDR and TDR: RM0444
// (STM32G0), section 33.
//
// Left out: the baud rate, word length and parity, since bytes take the line's time and are never damaged;
// mute mode; the flow control and driver-enable pins; and the single-wire, LIN, smartcard, IrDA and
// synchronous modes.
#include "model.h"

// The two generations have the same bits at different offsets.
typedef struct {
    uint32_t status, receive, transmit, cr1, cr3, enable;
} Layout;
static const Layout WITH_SR = {0x00, 0x04, 0x04, 0x0c, 0x14, 1 << 13};
static const Layout WITH_ISR = {0x1c, 0x24, 0x28, 0x00, 0x08, 1 << 0};
enum { CR2 = 0x04, RTOR = 0x14, RQR = 0x18, ICR = 0x20, SIZE = 0x30 };  // of the later generation

// Flags. The bit of CR1 that enables the interrupt of IDLE, RXNE, TC or TXE has the flag's own place.
enum { ORE = 1 << 3, IDLE = 1 << 4, RXNE = 1 << 5, TC = 1 << 6, TXE = 1 << 7, RTOF = 1 << 11, CMF = 1 << 17 };
enum { TEACK = 1 << 21, REACK = 1 << 22, TXFE = 1 << 23, RXFF = 1 << 24, RXFT = 1 << 26, TXFT = 1 << 27 };

enum {
    RE = 1 << 2,
    TE = 1 << 3,
    CMIE = 1 << 14,
    RTOIE = 1 << 26,
    FIFOEN = 1 << 29,
    TXFEIE = 1 << 30
};  // CR1
#define RXFFIE (1u << 31)
enum { RTOEN = 1 << 23, MATCH_SHIFT = 24 };                                                            // CR2
enum { EIE = 1, DMAR = 1 << 6, DMAT = 1 << 7, OVRDIS = 1 << 12, TXFTIE = 1 << 23, RXFTIE = 1 << 28 };  // CR3
enum { RX_THRESHOLD_SHIFT = 25, TX_THRESHOLD_SHIFT = 29 };
enum { RXFRQ = 1 << 3, TXFRQ = 1 << 4 };  // RQR
enum { FIFO_DEPTH = 8, BITS_PER_BYTE = 10, TIMEOUT_ALARM = 0 };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint32_t flags;                                   // those that stay until they are cleared
    uint8_t unsent[FIFO_DEPTH], first, unsent_count;  // behind the byte that is on the line
    bool has_isr, idle_was_seen;
} Usart;

static const Layout *layout_of(const Usart *usart) {
    return usart->has_isr ? &WITH_ISR : &WITH_SR;
}

static uint32_t cr1(const Usart *usart) {
    return usart->registers[layout_of(usart)->cr1 / 4];
}

static uint32_t cr3(const Usart *usart) {
    return usart->registers[layout_of(usart)->cr3 / 4];
}

static uint32_t fifo_depth(Peripheral *self) {
    const Usart *usart = self->state;
    return usart->has_isr && cr1(usart) & FIFOEN ? FIFO_DEPTH : 1;
}

static uint32_t threshold(const Usart *usart, uint32_t shift) {
    static const uint8_t bytes[] = {1, 2, 4, 6, 7, 8, 8, 8};
    return bytes[cr3(usart) >> shift & 7];
}

static uint32_t status(Peripheral *self) {
    const Usart *usart = self->state;
    const uint32_t waiting = serial_waiting(self), room = fifo_depth(self) - usart->unsent_count;
    uint32_t flags = usart->flags | (waiting ? RXNE : 0) | (room ? TXE : 0);
    if (!usart->has_isr) return flags;
    flags |= (cr1(usart) & TE ? TEACK : 0) | (cr1(usart) & RE ? REACK : 0);
    if (!(cr1(usart) & FIFOEN)) return flags;
    return flags | (room == FIFO_DEPTH ? TXFE : 0) | (waiting == FIFO_DEPTH ? RXFF : 0) |
           (room >= threshold(usart, TX_THRESHOLD_SHIFT) ? TXFT : 0) |
           (waiting >= threshold(usart, RX_THRESHOLD_SHIFT) ? RXFT : 0);
}

static uint32_t interrupting_flags(const Usart *usart) {
    const uint32_t first = cr1(usart), third = cr3(usart);
    uint32_t flags = first & (IDLE | RXNE | TC | TXE);
    if (first & RXNE || third & EIE) flags |= ORE;
    if (!usart->has_isr) return flags;
    return flags | (first & CMIE ? CMF : 0) | (first & RTOIE ? RTOF : 0) | (first & TXFEIE ? TXFE : 0) |
           (first & RXFFIE ? RXFF : 0) | (third & TXFTIE ? TXFT : 0) | (third & RXFTIE ? RXFT : 0);
}

static void update(Peripheral *self) {
    const Usart *usart = self->state;
    const uint32_t flags = status(self);
    output_set(self, 0, flags & interrupting_flags(usart));
    if ((cr3(usart) & DMAR && flags & RXNE) || (cr3(usart) & DMAT && flags & TXE))
        signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    const Usart *usart = self->state;
    const Layout *layout = layout_of(usart);
    if (is_write) return offset == layout->transmit && cr3(usart) & DMAT && status(self) & TXE;
    return offset == layout->receive && cr3(usart) & DMAR && serial_waiting(self);
}

static void note_byte(Peripheral *self, uint8_t byte) {
    Usart *usart = self->state;
    if (!usart->has_isr) return;
    alarm_at(self, TIMEOUT_ALARM, NEVER);
    if (byte == usart->registers[CR2 / 4] >> MATCH_SHIFT) usart->flags |= CMF;
}

static uint8_t take(Peripheral *self) {
    Usart *usart = self->state;
    const bool arrives_now = !serial_waiting(self) && serial_is_ready(self);  // the line is not paced
    const uint8_t byte = serial_take(self);
    if (arrives_now) note_byte(self, byte);
    // The first generation clears these by a read of the status and then of the data.
    if (!usart->has_isr) usart->flags &= ~(uint32_t)(usart->idle_was_seen ? ORE | IDLE : ORE);
    usart->idle_was_seen = false;
    update(self);
    return byte;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Usart *usart = self->state;
    const Layout *layout = layout_of(usart);
    if (transfer->offset == layout->status) {
        transfer->value = (serial_poll(self) ? RXNE : 0) | status(self);
        usart->idle_was_seen = usart->flags & IDLE;
    } else if (transfer->offset == layout->receive) {
        transfer->value = take(self);
    } else {
        transfer->value = usart->registers[transfer->offset / 4];
    }
    return true;
}

// A write with no room replaces the last byte, which is then never sent.
static void transmit(Peripheral *self, uint8_t byte) {
    Usart *usart = self->state;
    usart->flags &= ~(uint32_t)TC;
    if (!serial_is_transmitting(self)) {
        serial_transmit(self, byte);
        return;
    }
    if (usart->unsent_count < fifo_depth(self)) usart->unsent_count++;
    usart->unsent[(usart->first + usart->unsent_count - 1) % FIFO_DEPTH] = byte;
}

static void sent(Peripheral *self) {
    Usart *usart = self->state;
    if (usart->unsent_count) {
        serial_transmit(self, usart->unsent[usart->first]);
        usart->first = (usart->first + 1) % FIFO_DEPTH;
        usart->unsent_count--;
    } else {
        usart->flags |= TC;
    }
    update(self);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Usart *usart = self->state;
    const Layout *layout = layout_of(usart);
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (offset == layout->transmit) {
        transmit(self, (uint8_t)value);
    } else if (offset == layout->status) {
        if (!usart->has_isr) usart->flags &= merged(TC, transfer) | ~(uint32_t)TC;
    } else if (usart->has_isr && offset == ICR) {
        usart->flags &= ~value;
    } else if (usart->has_isr && offset == RQR) {
        if (value & RXFRQ) serial_flush(self);
        if (value & TXFRQ) usart->unsent_count = 0;
    } else {
        const uint32_t old = usart->registers[offset / 4];
        usart->registers[offset / 4] = merged(old, transfer);
        if (usart->unsent_count > fifo_depth(self)) usart->unsent_count = 1;
        if ((old ^ usart->registers[offset / 4]) & ~(uint32_t)(TXE | TC) || offset != layout->cr1)
            serial_uses_changed(self);
    }
    update(self);
    return true;
}

static uint32_t uses(Peripheral *self) {
    const Usart *usart = self->state;
    if (!(cr1(usart) & RE) || !(cr1(usart) & layout_of(usart)->enable)) return 0;
    return USES_RECEIVER | (interrupting_flags(usart) & (RXNE | RXFT | RXFF) ? USES_INTERRUPT : 0) |
           (cr3(usart) & DMAR ? USES_RX_DMA : 0);
}

static void received(Peripheral *self, uint8_t byte) {
    note_byte(self, byte);
    update(self);
}

static bool overrun(Peripheral *self) {
    Usart *usart = self->state;
    if (usart->has_isr && cr3(usart) & OVRDIS) return true;
    usart->flags |= ORE;
    return false;
}

// The receiver's timeout counts bits from the end of the last byte, which was one byte ago.
static void line_idle(Peripheral *self) {
    Usart *usart = self->state;
    usart->flags |= IDLE;
    if (usart->has_isr && usart->registers[CR2 / 4] & RTOEN) {
        const uint64_t bits = later(usart->registers[RTOR / 4] & 0xffffff, BITS_PER_BYTE) - BITS_PER_BYTE;
        alarm_at(self, TIMEOUT_ALARM, clock_now(self) + serial_bit_cycles(self, (uint32_t)bits));
    }
    update(self);
}

static void time_out(Peripheral *self, uint32_t slot) {
    (void)slot;
    Usart *usart = self->state;
    if (usart->registers[CR2 / 4] & RTOEN) usart->flags |= RTOF;
    update(self);
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Usart *usart = self->state;
    usart->flags = TC;
}

static void reset_with_isr(Peripheral *self, ResetCause cause) {
    Usart *usart = self->state;
    usart->has_isr = true;
    reset(self, cause);
}

static const SerialOps serial = {
    .uses = uses,
    .fifo_depth = fifo_depth,
    .received = received,
    .overrun = overrun,
    .line_idle = line_idle,
    .sent = sent,
};

const Model stm32_usart_with_sr = {
    .type = "stm32-sr",
    .size = 0x1c,
    .outputs = 1,
    .state_size = sizeof(Usart),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
    .requests_dma = requests_dma,
};

const Model stm32_usart_with_isr = {
    .type = "stm32-isr",
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Usart),
    .serial = &serial,
    .reset = reset_with_isr,
    .read = read,
    .write = write,
    .alarm = time_out,
    .requests_dma = requests_dma,
};
