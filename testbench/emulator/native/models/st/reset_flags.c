// RCC_CSR, which says why the chip was last reset: RM0090 (STM32F4), section 7.3.21.
//
// Left out: the flags of a brown-out, of a low-power mode and of reloaded option bytes.
#include "model.h"

enum { LSI_ON = 1, LSI_READY = 2, SETTINGS = 0xffff };
enum { PIN = 1 << 26, POWER = 1 << 27, SOFTWARE = 1 << 28, WATCHDOG = 1 << 29, WINDOW_WATCHDOG = 1 << 30 };
enum { REMOVE_BIT };

typedef struct {
    uint32_t flags;  // kept through a reset
    uint32_t settings;
} ResetFlags;

static bool read(Peripheral *self, Transfer *transfer) {
    const ResetFlags *state = self->state;
    transfer->value = state->flags | state->settings | (state->settings & LSI_ON ? LSI_READY : 0);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    ResetFlags *state = self->state;
    state->settings = merged(state->settings, transfer) & SETTINGS & ~(uint32_t)LSI_READY;
    if (transfer->value >> self->settings[REMOVE_BIT] & 1) state->flags = 0;
    return true;
}

// Every reset pulls the pin low.
static void reset(Peripheral *self, ResetCause cause) {
    static const uint32_t flags[] = {[RESET_POWER] = POWER,
                                     [RESET_SOFTWARE] = SOFTWARE,
                                     [RESET_WATCHDOG] = WATCHDOG,
                                     [RESET_WINDOW_WATCHDOG] = WINDOW_WATCHDOG};
    ResetFlags *state = self->state;
    state->settings = bus_setting(self, self->start) & SETTINGS;  // from `initial`, as the L4's MSISRANGE
    state->flags |= PIN | flags[cause];
}

const Model stm32_reset_flags = {
    .type = "stm32-reset-flags",
    .keys = {[REMOVE_BIT] = {"remove_bit", 24, 16, 24}},
    .size = 4,
    .state_size = sizeof(ResetFlags),
    .kept_size = offsetof(ResetFlags, settings),
    .reset = reset,
    .read = read,
    .write = write,
};
