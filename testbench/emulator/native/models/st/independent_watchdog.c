// ST's IWDG: RM0444 (STM32G0), section 28. Older chips lack only its window.
//
// Left out: the start by an option byte, the freeze in a low-power mode, and the time that a new value takes
// to arrive, so the status always reads 0.
#include "model.h"

enum { KEY = 0x00, PRESCALER = 0x04, RELOAD = 0x08, WINDOW = 0x10, SIZE = 0x14 };
enum { FEED = 0xaaaa, UNLOCK = 0x5555, START = 0xcccc, LARGEST = 0xfff };
enum { HERTZ };

typedef struct {
    uint64_t fed_at;  // in ticks of its oscillator; known only while there is a window
    uint32_t prescaler, reload, window, loaded;
    bool is_running, is_unlocked;
} Watchdog;

static uint64_t ticks_for(const Watchdog *watchdog, uint32_t steps) {
    return (uint64_t)steps * 4 << earlier(watchdog->prescaler, 6);
}

static void count_down(Peripheral *self) {
    Watchdog *watchdog = self->state;
    if (!watchdog->is_running) return;
    if (watchdog->window < watchdog->loaded) watchdog->fed_at = clock_ticks(self, self->settings[HERTZ]);
    const uint64_t ticks = ticks_for(watchdog, watchdog->loaded + 1);
    watchdog_feed(self, clock_cycles(self, ticks, self->settings[HERTZ]), RESET_WATCHDOG);
}

static bool is_too_early(Peripheral *self) {
    const Watchdog *watchdog = self->state;
    if (!watchdog->is_running || watchdog->window >= watchdog->loaded) return false;
    const uint64_t passed = clock_ticks(self, self->settings[HERTZ]) - watchdog->fed_at;
    return passed < ticks_for(watchdog, watchdog->loaded - watchdog->window);
}

static void feed(Peripheral *self) {
    Watchdog *watchdog = self->state;
    watchdog->loaded = watchdog->reload;
    count_down(self);
}

static void write_key(Peripheral *self, uint32_t key) {
    Watchdog *watchdog = self->state;
    watchdog->is_unlocked = key == UNLOCK;
    if (key == FEED && is_too_early(self)) {
        request_reset(self, RESET_WATCHDOG);
    } else if (key == FEED) {
        feed(self);
    } else if (key == START && !watchdog->is_running) {
        watchdog->is_running = true;
        count_down(self);
    }
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Watchdog *watchdog = self->state;
    if (transfer->offset == PRESCALER) transfer->value = watchdog->prescaler;
    if (transfer->offset == RELOAD) transfer->value = watchdog->reload;
    if (transfer->offset == WINDOW) transfer->value = watchdog->window;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Watchdog *watchdog = self->state;
    if (transfer->offset == KEY) {
        write_key(self, transfer->value & 0xffff);
    } else if (watchdog->is_unlocked && transfer->offset == PRESCALER) {
        watchdog->prescaler = transfer->value & 7;
        count_down(self);
    } else if (watchdog->is_unlocked && transfer->offset == RELOAD) {
        watchdog->reload = transfer->value & LARGEST;
    } else if (watchdog->is_unlocked && transfer->offset == WINDOW) {
        watchdog->window = transfer->value & LARGEST;
        feed(self);
    }
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Watchdog *watchdog = self->state;
    watchdog->reload = watchdog->window = watchdog->loaded = LARGEST;
}

const Model stm32_independent_watchdog = {
    .type = "stm32-iwdg",
    .keys = {[HERTZ] = {"hertz", 32000, 1000, 1000000}},
    .size = SIZE,
    .state_size = sizeof(Watchdog),
    .reset = reset,
    .read = read,
    .write = write,
};
