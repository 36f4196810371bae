// ST's USART. With SR and DR: RM0090 (STM32F4), section 30. With ISR, RDR and TDR: RM0444 (STM32G0), section
// 33.
#include "model.h"

// The two generations have the same bits at different offsets. An interrupt's enable bit in CR1 has the
// position of its flag.
typedef struct {
    uint32_t status, receive, transmit, cr1, cr3, enable;
} Layout;
static const Layout WITH_SR = {0x00, 0x04, 0x04, 0x0c, 0x14, 1 << 13};
static const Layout WITH_ISR = {0x1c, 0x24, 0x28, 0x00, 0x08, 1 << 0};
enum { RQR = 0x18, ICR = 0x20, RXFRQ = 8 };
enum { ORE = 0x08, IDLE = 0x10, RXNE = 0x20, TC = 0x40, TXE = 0x80 };
enum { TEACK = 1 << 21, REACK = 1 << 22, TXFE = 1 << 23, RXFT = 1 << 26, TXFT = 1 << 27 };
enum { RE = 4, TE = 8, FIFOEN = 1 << 29, FIFO_DEPTH = 8 };
enum { DMAR = 0x40, DMAT = 0x80, TXFTIE = 1 << 23, RXFTIE = 1 << 28 };

typedef struct {
    uint32_t registers[12], flags;
    bool has_isr;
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

static void update_interrupt(Peripheral *self) {
    const Usart *usart = self->state;
    const bool has_byte = serial_waiting(self);
    const uint32_t events = TXE | (usart->flags & (TC | IDLE)) | (has_byte || usart->flags & ORE ? RXNE : 0);
    output_set(self, 0, cr1(usart) & events || (cr3(usart) & RXFTIE && has_byte) || cr3(usart) & TXFTIE);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Usart *usart = self->state;
    const Layout *layout = layout_of(usart);
    if (transfer->offset == layout->status) {
        transfer->value = TXE | TC | (serial_poll(self) ? RXNE : 0) | usart->flags;
        if (!usart->has_isr) return true;
        transfer->value |= (cr1(usart) & TE ? TEACK : 0) | (cr1(usart) & RE ? REACK : 0);
        if (cr1(usart) & FIFOEN) transfer->value |= TXFE | TXFT | (serial_waiting(self) ? RXFT : 0);
    } else if (transfer->offset == layout->receive) {
        transfer->value = serial_take(self);
        if (!usart->has_isr) usart->flags &= ~(uint32_t)(ORE | IDLE);
        update_interrupt(self);
    } else {
        transfer->value = usart->registers[transfer->offset / 4];
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Usart *usart = self->state;
    const Layout *layout = layout_of(usart);
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (offset == layout->transmit) {
        serial_send(self, (uint8_t)value);
        usart->flags |= TC;
    } else if (!usart->has_isr && offset == layout->status) {
        usart->flags &= value | ~(uint32_t)TC;
    } else if (usart->has_isr && offset == ICR) {
        usart->flags &= ~value;
    } else if (usart->has_isr && offset == RQR) {
        if (value & RXFRQ) serial_flush(self);
    } else {
        usart->registers[offset / 4] = merged(usart->registers[offset / 4], transfer);
        if (offset == layout->cr3 && value & (DMAR | DMAT)) unsupported(self, "uses a UART by DMA");
        serial_uses_changed(self);
    }
    update_interrupt(self);
    return true;
}

static uint32_t uses(Peripheral *self) {
    const Usart *usart = self->state;
    if (!(cr1(usart) & RE) || !(cr1(usart) & layout_of(usart)->enable)) return 0;
    return USES_RECEIVER | (cr1(usart) & RXNE || cr3(usart) & RXFTIE ? USES_INTERRUPT : 0);
}

static uint32_t fifo_depth(Peripheral *self) {
    const Usart *usart = self->state;
    return usart->has_isr && cr1(usart) & FIFOEN ? FIFO_DEPTH : 1;
}

static bool overrun(Peripheral *self) {
    Usart *usart = self->state;
    usart->flags |= ORE;
    return false;
}

static void line_idle(Peripheral *self) {
    Usart *usart = self->state;
    usart->flags |= IDLE;
    update_interrupt(self);
}

static void reset_with_isr(Peripheral *self, ResetCause cause) {
    (void)cause;
    Usart *usart = self->state;
    usart->has_isr = true;
}

static const SerialOps serial = {.uses = uses,
                                 .fifo_depth = fifo_depth,
                                 .received = update_interrupt,
                                 .overrun = overrun,
                                 .line_idle = line_idle};

const Model stm32_usart_with_sr = {
    .type = "stm32-sr",
    .size = 0x1c,
    .outputs = 1,
    .state_size = sizeof(Usart),
    .serial = &serial,
    .read = read,
    .write = write,
};

const Model stm32_usart_with_isr = {
    .type = "stm32-isr",
    .size = 0x30,
    .outputs = 1,
    .state_size = sizeof(Usart),
    .serial = &serial,
    .reset = reset_with_isr,
    .read = read,
    .write = write,
};
