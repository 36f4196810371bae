// ST's SPI controller, as a master with nobody on the bus, so that every bit comes back as 1: RM0090
// (STM32F4), section 28, and with FIFOs RM0444 (STM32G0), section 35.
//
// Its clock is divided from the processor's, which may be faster than the chip's bus. So there is no overrun,
// and the receiver holds as much as a driver can have under way. Also left out: being a slave, the CRC and
// I2S.
#include "model.h"

enum { CR1 = 0x00, CR2 = 0x04, SR = 0x08, DR = 0x0c, CRCPR = 0x10, I2SCFGR = 0x1c, SIZE = 0x24 };
enum {
    MSTR = 4,
    SPE = 0x40,
    RXONLY = 0x400,
    DFF = 0x800,
    CRCEN = 0x2000,
    BIDIOE = 0x4000,
    BIDIMODE = 0x8000
};                                                                                                   // CR1
enum { RXDMAEN = 1, TXDMAEN = 2, RXNEIE = 0x40, TXEIE = 0x80, EIGHT_BITS = 0x700, FRXTH = 0x1000 };  // CR2
enum { RXNE = 1, TXE = 2, BSY = 0x80, FRLVL_SHIFT = 9, FTLVL_SHIFT = 11 };                           // SR
enum { I2SE = 0x400, FIFO_BYTES = 4, KEY_FIFO = 0 };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint32_t to_send, received;  // bytes, whose values do not matter
    bool is_shifting;
} Spi;

#define REGISTER(offset) spi->registers[(offset) / 4]

static uint32_t frame_bits(const Peripheral *self) {
    const Spi *spi = self->state;
    if (!self->settings[KEY_FIFO]) return REGISTER(CR1) & DFF ? 16 : 8;
    const uint32_t bits = (REGISTER(CR2) >> 8 & 0xf) + 1;
    return bits < 4 ? 8 : bits;
}

static uint32_t frame_bytes(const Peripheral *self) {
    return (frame_bits(self) + 7) / 8;
}

static uint32_t capacity(const Peripheral *self) {
    return self->settings[KEY_FIFO] ? FIFO_BYTES : frame_bytes(self);
}

// With FIFOs, an access of 16 bits moves two short frames.
static uint32_t bytes_moved(const Peripheral *self, const Transfer *transfer) {
    return self->settings[KEY_FIFO] && transfer->lanes > 0xff ? 2 : frame_bytes(self);
}

static uint32_t status(const Peripheral *self) {
    const Spi *spi = self->state;
    const uint32_t busy = spi->is_shifting ? BSY : 0;
    if (!self->settings[KEY_FIFO]) return busy | (spi->received ? RXNE : 0) | (spi->to_send ? 0 : TXE);
    return busy | (spi->received >= (REGISTER(CR2) & FRXTH ? 1 : 2) ? RXNE : 0) |
           (spi->to_send <= FIFO_BYTES / 2 ? TXE : 0) | (uint32_t)earlier(spi->received, 3) << FRLVL_SHIFT |
           (uint32_t)earlier(spi->to_send, 3) << FTLVL_SHIFT;
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    const Spi *spi = self->state;
    return offset == DR && REGISTER(CR2) & (is_write ? TXDMAEN : RXDMAEN) &&
           status(self) & (is_write ? TXE : RXNE);
}

static void update(Peripheral *self) {
    Spi *spi = self->state;
    const uint32_t control = REGISTER(CR1);
    const bool only_receives = control & RXONLY || (control & (BIDIMODE | BIDIOE)) == BIDIMODE;
    const bool has_work = only_receives ? spi->received < capacity(self) : spi->to_send;
    if (control & SPE && control & MSTR && has_work && !spi->is_shifting) {
        spi->to_send -= earlier(spi->to_send, frame_bytes(self));
        spi->is_shifting = true;
        alarm_at(self, 0, clock_now(self) + (2 * frame_bits(self) << (control >> 3 & 7)));
    }
    output_set(self, 0,
               status(self) & ((REGISTER(CR2) & RXNEIE ? RXNE : 0) | (REGISTER(CR2) & TXEIE ? TXE : 0)));
    if (requests_dma(self, DR, true) || requests_dma(self, DR, false))
        signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static void shifted(Peripheral *self, uint32_t slot) {
    (void)slot;
    Spi *spi = self->state;
    spi->is_shifting = false;
    if ((REGISTER(CR1) & (BIDIMODE | BIDIOE)) != (BIDIMODE | BIDIOE))
        spi->received = (uint32_t)earlier(spi->received + frame_bytes(self), 2 * capacity(self));
    update(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Spi *spi = self->state;
    transfer->value = transfer->offset == SR ? status(self) : REGISTER(transfer->offset);
    if (transfer->offset == SR && spi->is_shifting) clock_awaited(self);
    if (transfer->offset != DR) return true;
    const uint32_t frame = (1u << frame_bits(self)) - 1, bytes = bytes_moved(self, transfer);
    transfer->value = bytes > frame_bytes(self) && spi->received > 1 ? frame << 8 | frame : frame;
    spi->received -= earlier(spi->received, bytes);
    outside_read(self, DR);
    update(self);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Spi *spi = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == DR)
        spi->to_send = (uint32_t)earlier(spi->to_send + bytes_moved(self, transfer), capacity(self));
    else REGISTER(offset) = merged(REGISTER(offset), transfer);
    if (offset == CR1 && transfer->value & CRCEN) left_out(self, "uses the CRC of an SPI controller");
    if (offset == I2SCFGR && transfer->value & I2SE) left_out(self, "uses I2S");
    update(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Spi *spi = self->state;
    REGISTER(CRCPR) = 7;
    if (self->settings[KEY_FIFO]) REGISTER(CR2) = EIGHT_BITS;
}

const Model stm32_spi = {
    .type = "stm32-spi",
    .keys = {{"fifo", 0, 0, 1}},
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Spi),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = shifted,
    .requests_dma = requests_dma,
};
