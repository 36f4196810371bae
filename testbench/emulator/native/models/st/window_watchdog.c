// ST's WWDG: RM0090 (STM32F4), section 22.
//
// Left out: the counter's running before the watchdog is started.
#include "model.h"

enum { CONTROL = 0x00, CONFIGURATION = 0x04, STATUS = 0x08, SIZE = 0x0c };
enum { COUNTER = 0x7f, LAST_COUNT = 0x40, ACTIVE = 0x80, EARLY_WAKEUP = 1 << 9, FIXED_DIVIDER = 4096 };
enum { PRESCALER_REGISTER, PRESCALER_SHIFT, TIMEBASE_SHIFT };

typedef struct {
    uint64_t fed_at;
    uint32_t control, configuration;
    bool has_warned, woke;  // since it was fed, and since the flag was cleared
} Watchdog;

static uint64_t step_cycles(const Peripheral *self) {
    const Watchdog *watchdog = self->state;
    const uint32_t address = self->settings[PRESCALER_REGISTER], shift = self->settings[TIMEBASE_SHIFT];
    const uint32_t bus = address ? bus_setting(self, address) >> self->settings[PRESCALER_SHIFT] & 7 : 0;
    const uint32_t timebase = (watchdog->configuration & ~(uint32_t)EARLY_WAKEUP) >> shift & 7;
    return (uint64_t)FIXED_DIVIDER << timebase << (bus & 4 ? (bus & 3) + 1 : 0);
}

// The core may excuse time that this has counted, so it stops at its last value.
static uint32_t count(const Peripheral *self) {
    const Watchdog *watchdog = self->state;
    const uint32_t loaded = watchdog->control & COUNTER;
    if (!(watchdog->control & ACTIVE) || loaded < LAST_COUNT) return loaded;
    return loaded -
           (uint32_t)earlier((clock_now(self) - watchdog->fed_at) / step_cycles(self), loaded - LAST_COUNT);
}

static void update_interrupt(Peripheral *self) {
    const Watchdog *watchdog = self->state;
    output_set(self, 0, watchdog->woke && watchdog->configuration & EARLY_WAKEUP);
}

static void count_down(Peripheral *self) {
    Watchdog *watchdog = self->state;
    const uint32_t loaded = watchdog->control & COUNTER;
    if (!(watchdog->control & ACTIVE)) return;
    watchdog->fed_at = clock_now(self);
    watchdog->has_warned = false;
    if (loaded < LAST_COUNT) request_reset(self, RESET_WINDOW_WATCHDOG);
    else watchdog_feed(self, later((loaded - LAST_COUNT) * step_cycles(self), 1), RESET_WINDOW_WATCHDOG);
}

// It warns one step before it bites.
static uint64_t starved(Peripheral *self) {
    Watchdog *watchdog = self->state;
    if (watchdog->has_warned) return 0;
    watchdog->has_warned = watchdog->woke = true;
    update_interrupt(self);
    return step_cycles(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Watchdog *watchdog = self->state;
    if (transfer->offset == CONTROL) {
        if (watchdog->control & ACTIVE) clock_observed(self);
        transfer->value = (watchdog->control & ACTIVE) | count(self);
    } else {
        transfer->value = transfer->offset == STATUS ? watchdog->woke : watchdog->configuration;
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Watchdog *watchdog = self->state;
    const bool is_active = watchdog->control & ACTIVE;
    if (transfer->offset == STATUS) {
        watchdog->woke &= transfer->value & 1;
    } else if (transfer->offset == CONFIGURATION) {  // the count goes on, at the new rate
        watchdog->control = (watchdog->control & ACTIVE) | count(self);
        watchdog->configuration = merged(watchdog->configuration, transfer);
        count_down(self);
    } else if (is_active && count(self) > (watchdog->configuration & COUNTER)) {
        request_reset(self, RESET_WINDOW_WATCHDOG);
    } else {
        watchdog->control = (watchdog->control & ACTIVE) | (transfer->value & (ACTIVE | COUNTER));
        count_down(self);
    }
    update_interrupt(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Watchdog *watchdog = self->state;
    watchdog->control = watchdog->configuration = COUNTER;
}

const Model stm32_window_watchdog = {
    .type = "stm32-wwdg",
    .keys = {[PRESCALER_REGISTER] = {"prescaler_register", 0, 0, UINT32_MAX},
             [PRESCALER_SHIFT] = {"prescaler_shift", 0, 0, 29},
             [TIMEBASE_SHIFT] = {"timebase_shift", 7, 7, 11}},
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Watchdog),
    .reset = reset,
    .read = read,
    .write = write,
    .starved = starved,
};
