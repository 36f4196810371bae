// ST's random number generator: RM0090 (STM32F4), section 24. Each reset starts the same numbers, which the
// key `seed` chooses, so that a run can be repeated.
//
// Left out: the time that a number takes, and errors of the seed and the clock.
#include "model.h"

enum { CR = 0x00, SR = 0x04, DR = 0x08, SIZE = 0x0c };
enum { ENABLE = 4, INTERRUPT = 8 };  // CR
enum { READY = 1 };                  // SR
enum { KEY_SEED };

typedef struct {
    uint32_t control, drawn;
} Rng;

// The place in the sequence is scrambled by multiplying and folding.
static uint32_t draw(Peripheral *self) {
    Rng *rng = self->state;
    uint64_t mixed = (uint64_t)self->settings[KEY_SEED] << 32 | ++rng->drawn;
    for (int round = 0; round < 3; round++) mixed = (mixed ^ mixed >> 31) * 0x9e3779b97f4a7c15ull;
    return (uint32_t)(mixed >> 32);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Rng *rng = self->state;
    if (transfer->offset == CR) transfer->value = rng->control;
    else if (rng->control & ENABLE) transfer->value = transfer->offset == SR ? READY : draw(self);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Rng *rng = self->state;
    if (transfer->offset == CR) rng->control = merged(rng->control, transfer);
    output_set(self, 0, rng->control & ENABLE && rng->control & INTERRUPT);
    return true;
}

const Model stm32_rng = {
    .type = "stm32-rng",
    .keys = {{"seed", 0, 0, UINT32_MAX}},
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Rng),
    .read = read,
    .write = write,
};
