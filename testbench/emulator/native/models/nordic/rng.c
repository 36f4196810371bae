// Nordic's RNG: the chapter of that name in the nRF52840 Product Specification. Each reset starts the same
// numbers, which the key `seed` chooses, so that a run can be repeated. A byte takes 30 µs.
//
// Left out: the longer time with bias correction. No byte is made while VALRDY is set.
#include "nordic.h"

enum { START = 0x00, STOP = 0x04, VALRDY = 0x100, VALUE = 0x508 };
enum { VALRDY_STOP = 1, BYTE_MICROSECONDS = 30 };
enum { KEY_SEED };

typedef struct {
    Block block;
    uint32_t drawn;
    bool is_started, is_drawing;
} Rng;

// The place in the sequence is scrambled by multiplying and folding.
static void draw(Peripheral *self, uint32_t slot) {
    (void)slot;
    Rng *rng = self->state;
    rng->is_drawing = false;
    if (!rng->is_started) return;
    uint64_t mixed = (uint64_t)self->settings[KEY_SEED] << 32 | ++rng->drawn;
    for (int round = 0; round < 3; round++) mixed = (mixed ^ mixed >> 31) * 0x9e3779b97f4a7c15ull;
    SETTING(&rng->block, VALUE) = mixed >> 56;
    rng->is_started = !(rng->block.shorts & VALRDY_STOP);
    raise_event(self, &rng->block, VALRDY);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Rng *rng = self->state;
    return block_read(self, &rng->block, transfer, rng->is_drawing);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Rng *rng = self->state;
    if (!block_write(self, &rng->block, transfer)) return false;
    if (triggers_task(transfer) && transfer->offset <= STOP) rng->is_started = transfer->offset == START;
    if (rng->is_started && !rng->is_drawing && !rng->block.events) {
        rng->is_drawing = true;
        alarm_after(self, 0, BYTE_MICROSECONDS, MICROSECONDS);
    }
    return true;
}

const Model nrf_rng = {
    .type = "nrf-rng",
    .keys = {[KEY_SEED] = {"seed", 0, 0, UINT32_MAX}},
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Rng),
    .read = read,
    .write = write,
    .alarm = draw,
};
