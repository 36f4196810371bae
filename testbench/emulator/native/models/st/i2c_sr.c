// ST's older I2C controller, as a master: RM0008 (STM32F1), section 26, and RM0090 (STM32F4), section 27.
// Nobody acknowledges unless a test has put a device there. A byte takes the time that it would at 400 kHz.
//
// Left out: being a slave, addresses of 10 bits, SMBus with its checksum, and errors of the bus.
#include "model.h"

enum { CR1 = 0x00, CR2 = 0x04, DR = 0x10, SR1 = 0x14, SR2 = 0x18, SIZE = 0x28 };
enum { PE = 1, ENPEC = 0x20, START = 0x100, STOP = 0x200, ACK = 0x400, POS = 0x800, SWRST = 0x8000 };  // CR1
enum { ITERREN = 0x100, ITEVTEN = 0x200, ITBUFEN = 0x400, DMAEN = 0x800, LAST = 0x1000 };              // CR2
enum { SB = 1, ADDR = 2, BTF = 4, RXNE = 0x40, TXE = 0x80, AF = 0x400 };                               // SR1
enum { MSL = 1, BUSY = 2, TRA = 4 };                                                                   // SR2
enum { EVENT_OUTPUT, ERROR_OUTPUT, OUTPUTS };
enum { BITS_PER_BYTE = 9, BUS_HERTZ = 400000, TEN_BIT_HEADER = 0x1e };

// HELD is a bus that is ours, on which nothing moves until a start or a stop.
typedef enum { FREE, HELD, ADDRESSING, SENDING, RECEIVING } Phase;

typedef struct {
    uint32_t registers[SIZE / 4];
    uint8_t phase, shifter;
    bool is_shifting, has_seen_address, is_first_byte;
    bool earlier_ack;  // ACK as it was a byte ago, which is what counts with POS
    // With LAST, only the DMA controller knows which byte is the last. So a byte is offered to it, and taken
    // from the device only when it accepts.
    bool is_offering, has_offer;
} I2c;

#define REGISTER(offset) i2c->registers[(offset) / 4]

static uint32_t call_device(Peripheral *self, I2cOperation operation, uint32_t argument) {
    uint32_t result;
    if (outside_call(self, operation, argument, &result)) return result;
    return operation == I2C_READ ? 0xff : false;
}

static void shift(Peripheral *self) {
    ((I2c *)self->state)->is_shifting = true;
    alarm_after(self, 0, BITS_PER_BYTE, BUS_HERTZ);
}

// Bytes that were received can still be read afterwards.
static void start_or_stop(Peripheral *self) {
    I2c *i2c = self->state;
    if (!(REGISTER(SR1) & RXNE)) REGISTER(SR1) &= ~(uint32_t)BTF;
    REGISTER(SR1) &= ~(uint32_t)(TXE | SB);
    i2c->is_offering = i2c->has_offer = false;
    if (REGISTER(CR1) & STOP && i2c->phase != FREE) call_device(self, I2C_STOP, 0);
    i2c->phase = REGISTER(CR1) & START ? HELD : FREE;
    REGISTER(SR2) = i2c->phase == HELD ? MSL | BUSY : 0;
    if (i2c->phase == HELD) REGISTER(SR1) |= SB;
    REGISTER(CR1) &= ~(uint32_t)(START | STOP);
}

static void go_on(Peripheral *self) {
    I2c *i2c = self->state;
    const uint32_t status = REGISTER(SR1);
    const bool owes_byte = i2c->phase == RECEIVING && i2c->is_first_byte;
    if (REGISTER(CR1) & (START | STOP) && !owes_byte) {
        start_or_stop(self);
    } else if (i2c->phase == SENDING && !(status & (ADDR | TXE))) {
        i2c->shifter = (uint8_t)REGISTER(DR);
        REGISTER(SR1) |= TXE;
        shift(self);
    } else if (i2c->phase == RECEIVING && !(status & (ADDR | BTF)) && !i2c->has_offer) {
        i2c->is_offering |= REGISTER(CR2) & DMAEN && REGISTER(CR2) & LAST;
        shift(self);
    }
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    const I2c *i2c = self->state;
    if (offset != DR || !(REGISTER(CR2) & DMAEN)) return false;
    return is_write ? (REGISTER(SR1) & (TXE | ADDR)) == TXE : REGISTER(SR1) & RXNE || i2c->has_offer;
}

static void update(Peripheral *self) {
    I2c *i2c = self->state;
    if (REGISTER(CR1) & PE && !i2c->is_shifting) go_on(self);
    const uint32_t control = REGISTER(CR2), events = SB | ADDR | BTF | (control & ITBUFEN ? TXE | RXNE : 0);
    output_set(self, EVENT_OUTPUT, control & ITEVTEN && REGISTER(SR1) & events);
    output_set(self, ERROR_OUTPUT, control & ITERREN && REGISTER(SR1) & AF);
    if (requests_dma(self, DR, true) || requests_dma(self, DR, false))
        signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static void receive(Peripheral *self) {
    I2c *i2c = self->state;
    const bool acknowledges =
        REGISTER(CR1) & POS ? i2c->earlier_ack || i2c->is_first_byte : REGISTER(CR1) & ACK;
    i2c->earlier_ack = REGISTER(CR1) & ACK;
    i2c->is_first_byte = false;
    i2c->has_offer = i2c->is_offering;
    if (i2c->has_offer) return;
    i2c->shifter = (uint8_t)call_device(self, I2C_READ, 0);
    if (!(REGISTER(SR1) & RXNE)) REGISTER(DR) = i2c->shifter;
    REGISTER(SR1) |= REGISTER(SR1) & RXNE ? BTF : RXNE;
    if (!acknowledges) i2c->phase = HELD;
}

static void shifted(Peripheral *self, uint32_t slot) {
    (void)slot;
    I2c *i2c = self->state;
    i2c->is_shifting = false;
    if (i2c->phase == RECEIVING) {
        receive(self);
    } else if (!call_device(self, i2c->phase == ADDRESSING ? I2C_START : I2C_WRITE, i2c->shifter)) {
        REGISTER(SR1) |= AF;
        i2c->phase = HELD;
    } else if (i2c->phase == ADDRESSING) {
        i2c->phase = i2c->shifter & 1 ? RECEIVING : SENDING;
        REGISTER(SR1) |= i2c->phase == SENDING ? ADDR | TXE : ADDR;
        REGISTER(SR2) |= i2c->phase == SENDING ? TRA : 0;
        i2c->has_seen_address = false;
        i2c->is_first_byte = true;
    } else if (REGISTER(SR1) & TXE) {
        REGISTER(SR1) |= BTF;
    }
    update(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    I2c *i2c = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == DR && i2c->has_offer) {
        REGISTER(DR) = call_device(self, I2C_READ, 0);
        i2c->has_offer = false;
    }
    transfer->value = REGISTER(offset);
    if (i2c->is_shifting) clock_awaited(self);
    if (offset == SR1) {
        i2c->has_seen_address = REGISTER(SR1) & ADDR;
        outside_read(self, offset);
    } else if (offset == SR2 && i2c->has_seen_address) {
        REGISTER(SR1) &= ~(uint32_t)ADDR;
    } else if (offset == DR) {
        const bool has_another = (REGISTER(SR1) & (RXNE | BTF)) == (RXNE | BTF);
        if (has_another) REGISTER(DR) = i2c->shifter;
        REGISTER(SR1) &= ~(uint32_t)(has_another ? BTF : BTF | RXNE);
    }
    update(self);
    return true;
}

static void write_data(Peripheral *self) {
    I2c *i2c = self->state;
    if (REGISTER(SR1) & SB) {
        i2c->phase = ADDRESSING;
        i2c->shifter = (uint8_t)REGISTER(DR);
        if (i2c->shifter >> 3 == TEN_BIT_HEADER) left_out(self, "uses an I2C address of 10 bits");
        shift(self);
    }
    REGISTER(SR1) &= ~(uint32_t)(SB | TXE | BTF | RXNE);
}

static void switch_off(Peripheral *self) {
    I2c *i2c = self->state;
    if (i2c->phase != FREE) call_device(self, I2C_STOP, 0);
    if (REGISTER(CR1) & SWRST) *i2c = (I2c){.registers = {SWRST}};
    REGISTER(CR1) &= ~(uint32_t)(START | STOP);
    REGISTER(SR1) = REGISTER(SR2) = 0;
    i2c->phase = FREE;
    i2c->is_shifting = i2c->is_offering = i2c->has_offer = false;
    alarm_at(self, 0, NEVER);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    I2c *i2c = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == SR1) REGISTER(SR1) &= merged(AF, transfer) | ~(uint32_t)AF;
    else if (offset != SR2) REGISTER(offset) = merged(REGISTER(offset), transfer);
    if (offset == DR) write_data(self);
    if (offset == CR1 && (REGISTER(CR1) & (PE | SWRST)) != PE) switch_off(self);
    if (offset == CR1 && transfer->value & ENPEC) left_out(self, "uses the checksum of SMBus");
    update(self);
    return true;
}

const Model stm32_i2c_sr = {
    .type = "stm32-i2c-sr",
    .size = SIZE,
    .outputs = OUTPUTS,
    .state_size = sizeof(I2c),
    .connector = CONNECTOR_I2C,
    .read = read,
    .write = write,
    .alarm = shifted,
    .requests_dma = requests_dma,
};
