// ST's CRC unit: the fixed one of RM0090 (STM32F4), section 4, and the programmable one of RM0444 (STM32G0),
// section 14.
//
// Left out: the time that it takes, and that the smallest F0s cannot change the polynomial.
#include "model.h"

enum { DR = 0x00, IDR = 0x04, CR = 0x08, INIT = 0x10, POL = 0x14, SIZE = 0x18 };
enum { RESTART = 1, REVERSE_OUTPUT = 0x80, OPTIONS = 0xf8 };  // CR
enum { KEY_PROGRAMMABLE };

typedef struct {
    uint32_t remainder, scratch, control, initial, polynomial;
} Crc;

static uint32_t width(const Crc *crc) {
    static const uint8_t widths[] = {32, 16, 8, 7};
    return widths[crc->control >> 3 & 3];
}

// The bits of each group of `unit` change places.
static uint32_t reversed(uint32_t value, uint32_t unit) {
    uint32_t result = 0;
    for (uint32_t bit = 0; bit < 32; bit++)
        result |= (value >> bit & 1) << (bit / unit * unit + unit - 1 - bit % unit);
    return result;
}

static void feed(Crc *crc, uint32_t data, uint32_t bits) {
    const uint32_t reversal = crc->control >> 5 & 3, top = width(crc) - 1;
    if (reversal) data = reversed(data, (uint32_t)earlier(4u << reversal, bits));
    while (bits--) {
        const bool divides = (crc->remainder >> top ^ data >> bits) & 1;
        crc->remainder = crc->remainder << 1 ^ (divides ? crc->polynomial : 0);
    }
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Crc *crc = self->state;
    const uint32_t result = crc->remainder & UINT32_MAX >> (32 - width(crc));
    switch (transfer->offset) {
    case DR:
        transfer->value = crc->control & REVERSE_OUTPUT ? reversed(result, 32) >> (32 - width(crc)) : result;
        break;
    case IDR: transfer->value = crc->scratch; break;
    case CR: transfer->value = crc->control; break;
    case INIT: transfer->value = crc->initial; break;
    case POL: transfer->value = crc->polynomial; break;
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Crc *crc = self->state;
    const bool is_programmable = self->settings[KEY_PROGRAMMABLE];
    const uint32_t data = transfer->value >> __builtin_ctz(transfer->lanes);
    switch (transfer->offset) {
    case DR: feed(crc, data, is_programmable ? (uint32_t)__builtin_popcount(transfer->lanes) : 32); break;
    case IDR: crc->scratch = merged(crc->scratch, transfer); break;
    case CR:
        if (is_programmable) crc->control = merged(crc->control, transfer) & OPTIONS;
        if (transfer->value & RESTART) crc->remainder = crc->initial;
        break;
    case INIT:
        if (is_programmable) crc->remainder = crc->initial = merged(crc->initial, transfer);
        break;
    case POL:
        if (is_programmable) crc->polynomial = merged(crc->polynomial, transfer);
        break;
    }
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    *(Crc *)self->state = (Crc){.remainder = UINT32_MAX, .initial = UINT32_MAX, .polynomial = 0x04c11db7};
}

const Model stm32_crc = {
    .type = "stm32-crc",
    .keys = {{"programmable", 0, 0, 1}},
    .size = SIZE,
    .state_size = sizeof(Crc),
    .reset = reset,
    .read = read,
    .write = write,
};
