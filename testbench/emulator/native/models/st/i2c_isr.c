// ST's newer I2C controller, as a master: RM0444 (STM32G0), section 32. Nobody acknowledges unless a test has
// put a device there. A byte takes the time that it would at 400 kHz.
//
// Left out: being a slave, addresses of 10 bits, SMBus with its checksum, and errors of the bus.
#include "model.h"

enum { CR1 = 0x00, CR2 = 0x04, ISR = 0x18, ICR = 0x1c, RXDR = 0x24, TXDR = 0x28, SIZE = 0x2c };
enum { PE = 1, TCIE = 0x40, TXDMAEN = 0x4000, RXDMAEN = 0x8000, PECEN = 1 << 23 };  // CR1
enum {
    RD_WRN = 0x400,
    ADD10 = 0x800,
    START = 0x2000,
    STOP = 0x4000,
    RELOAD = 1 << 24,
    AUTOEND = 1 << 25
};  // CR2
enum {
    TXE = 1,
    TXIS = 2,
    RXNE = 4,
    NACKF = 0x10,
    STOPF = 0x20,
    TC = 0x40,
    TCR = 0x80,
    BUSY = 0x8000
};  // ISR
enum { EVENT_OUTPUT, ERROR_OUTPUT, OUTPUTS };
enum { BITS_PER_BYTE = 9, BUS_HERTZ = 400000 };

typedef enum { FREE, ADDRESSING, SENDING, RECEIVING } Phase;

typedef struct {
    uint32_t registers[SIZE / 4];
    uint8_t phase, shifter;
    uint8_t left;  // of NBYTES, those that have not begun
    bool is_shifting;
} I2c;

#define REGISTER(offset) i2c->registers[(offset) / 4]

static bool is_acknowledged(Peripheral *self, I2cOperation operation, uint32_t argument) {
    uint32_t result;
    return outside_call(self, operation, argument, &result) && result;
}

static void shift(Peripheral *self, uint32_t byte) {
    I2c *i2c = self->state;
    i2c->shifter = (uint8_t)byte;
    i2c->is_shifting = true;
    alarm_after(self, 0, BITS_PER_BYTE, BUS_HERTZ);
}

static void stop(Peripheral *self) {
    I2c *i2c = self->state;
    is_acknowledged(self, I2C_STOP, 0);
    i2c->phase = FREE;
    REGISTER(CR2) &= ~(uint32_t)STOP;
    REGISTER(ISR) = (REGISTER(ISR) & ~(uint32_t)(BUSY | TC | TCR)) | STOPF;
}

static void go_on(Peripheral *self) {
    I2c *i2c = self->state;
    const uint32_t control = REGISTER(CR2);
    if (i2c->phase != FREE && control & STOP) stop(self);
    if (control & START && (i2c->phase == FREE || !i2c->left)) {
        if (control & ADD10) left_out(self, "uses an I2C address of 10 bits");
        i2c->phase = ADDRESSING;
        i2c->left = (uint8_t)(control >> 16);
        REGISTER(ISR) = (REGISTER(ISR) & ~(uint32_t)(TC | TCR)) | BUSY;
        shift(self, (control & 0xfe) | (control & RD_WRN ? 1 : 0));
    } else if (i2c->phase == FREE) {
        REGISTER(CR2) &= ~(uint32_t)STOP;
    } else if (!i2c->left) {
        if (control & RELOAD) REGISTER(ISR) |= TCR;
        else if (control & AUTOEND) stop(self);
        else REGISTER(ISR) |= TC;
    } else if (!(REGISTER(ISR) & (i2c->phase == SENDING ? TXE : RXNE))) {
        i2c->left--;
        if (i2c->phase == SENDING) REGISTER(ISR) |= TXE;
        shift(self, REGISTER(TXDR));
    }
}

static uint32_t status(const I2c *i2c) {
    return REGISTER(ISR) | (i2c->phase == SENDING && i2c->left && REGISTER(ISR) & TXE ? TXIS : 0);
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    const I2c *i2c = self->state;
    if (is_write) return offset == TXDR && REGISTER(CR1) & TXDMAEN && status(i2c) & TXIS;
    return offset == RXDR && REGISTER(CR1) & RXDMAEN && status(i2c) & RXNE;
}

static void update(Peripheral *self) {
    I2c *i2c = self->state;
    if (REGISTER(CR1) & PE && !i2c->is_shifting) go_on(self);
    // Each flag but TCR is enabled by the bit at its own place.
    const uint32_t enabled =
        (REGISTER(CR1) & (TXIS | RXNE | NACKF | STOPF | TC)) | (REGISTER(CR1) & TCIE ? TCR : 0);
    output_set(self, EVENT_OUTPUT, status(i2c) & enabled);
    if (requests_dma(self, TXDR, true) || requests_dma(self, RXDR, false))
        signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static void shifted(Peripheral *self, uint32_t slot) {
    (void)slot;
    I2c *i2c = self->state;
    i2c->is_shifting = false;
    if (i2c->phase == ADDRESSING) REGISTER(CR2) &= ~(uint32_t)START;
    if (i2c->phase == RECEIVING) {
        if (!outside_call(self, I2C_READ, 0, &REGISTER(RXDR))) REGISTER(RXDR) = 0xff;
        REGISTER(ISR) |= RXNE;
    } else if (!is_acknowledged(self, i2c->phase == ADDRESSING ? I2C_START : I2C_WRITE, i2c->shifter)) {
        REGISTER(ISR) |= NACKF;
        stop(self);
    } else if (i2c->phase == ADDRESSING) {
        i2c->phase = i2c->shifter & 1 ? RECEIVING : SENDING;
    }
    update(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    I2c *i2c = self->state;
    transfer->value = transfer->offset == ISR ? status(i2c) : REGISTER(transfer->offset);
    if (i2c->is_shifting) clock_awaited(self);
    if (transfer->offset == ISR) outside_read(self, ISR);
    if (transfer->offset == RXDR) {
        REGISTER(ISR) &= ~(uint32_t)RXNE;
        update(self);
    }
    return true;
}

static void switch_off(Peripheral *self) {
    I2c *i2c = self->state;
    if (i2c->phase != FREE) stop(self);
    REGISTER(CR2) &= ~(uint32_t)(START | STOP);
    REGISTER(ISR) = TXE;
    i2c->is_shifting = false;
    alarm_at(self, 0, NEVER);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    I2c *i2c = self->state;
    const uint32_t offset = transfer->offset, value = transfer->value,
                   commands = REGISTER(CR2) & (START | STOP);
    if (offset == ISR) REGISTER(ISR) |= value & TXE;
    else if (offset == ICR) REGISTER(ISR) &= ~(value & (NACKF | STOPF));
    else if (offset != RXDR) REGISTER(offset) = merged(REGISTER(offset), transfer);
    REGISTER(CR2) |= commands;  // a 0 does not take them back
    if (offset == TXDR) REGISTER(ISR) &= ~(uint32_t)TXE;
    if (offset == CR2 && REGISTER(ISR) & TCR && !(value & START) && value >> 16 & 0xff) {
        i2c->left = (uint8_t)(value >> 16);
        REGISTER(ISR) &= ~(uint32_t)TCR;
    }
    if (offset == CR1 && !(REGISTER(CR1) & PE)) switch_off(self);
    if (offset == CR1 && value & PECEN) left_out(self, "uses the checksum of SMBus");
    update(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    I2c *i2c = self->state;
    REGISTER(ISR) = TXE;
}

const Model stm32_i2c_isr = {
    .type = "stm32-i2c-isr",
    .size = SIZE,
    .outputs = OUTPUTS,
    .state_size = sizeof(I2c),
    .connector = CONNECTOR_I2C,
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = shifted,
    .requests_dma = requests_dma,
};
