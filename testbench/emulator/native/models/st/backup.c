// ST's backup registers, which a reset leaves alone: RM0008 (STM32F1), section 6, where each has 16 bits, and
// RM0090 (STM32F4), section 26.6.20.
//
// Left out: their write protection, tampering, the reset of the backup domain, and how many a part has.
#include "model.h"

enum { SIZE = 0xc0, KEY_BITS = 0 };

static bool read(Peripheral *self, Transfer *transfer) {
    const uint32_t *words = self->state;
    transfer->value = words[transfer->offset / 4];
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    uint32_t *word = (uint32_t *)self->state + transfer->offset / 4;
    *word = merged(*word, transfer) & UINT32_MAX >> (32 - self->settings[KEY_BITS]);
    return true;
}

const Model stm32_backup = {
    .type = "stm32-backup",
    .keys = {{"bits", 32, 16, 32}},
    .size = SIZE,
    .state_size = SIZE,
    .kept_size = SIZE,
    .read = read,
    .write = write,
};
