// The watchdog, with its scratch registers and the tick: RP2040 Datasheet, section 4.7. It counts down by two
// at each tick, as the chip does (erratum RP2040-E1).
//
// Left out: the choice of what it resets, which is everything; a clk_ref that is not the crystal; and the
// time that is left, which reads as what was loaded. A reboot to an address of the firmware's own gets no
// verdict.
#include "tick.h"

enum { CTRL = 0x00, LOAD = 0x04, REASON = 0x08, SCRATCH0 = 0x0c, SIZE = 0x30 };
enum { ENABLE = 1 << 30, PAUSES = 7 << 24, TIME = 0xffffff, RUNNING = 1 << 10 };
enum { BY_TIMER = 1, BY_FORCE = 2, KEY_CRYSTAL = 0 };
#define TRIGGER (1u << 31)
#define BOOT_MAGIC 0xb007c0d3u  // in SCRATCH4, with the entry in SCRATCH7, and both XORed in SCRATCH5

typedef struct {
    uint32_t scratch[8], is_forced;  // these outlast a reset
    uint32_t control, load, reason, tick;
} Watchdog;

static void count_down(Peripheral *self) {
    const Watchdog *watchdog = self->state;
    const uint32_t hertz = tick_hertz(watchdog->tick, self->settings[KEY_CRYSTAL]);
    const bool counts = watchdog->control & ENABLE && hertz;
    watchdog_feed(self, counts ? clock_cycles(self, watchdog->load / 2 + 1, hertz) : NEVER, RESET_WATCHDOG);
}

static bool boots_elsewhere(Peripheral *self) {
    const uint32_t *scratch = ((Watchdog *)self->state)->scratch;
    if (scratch[4] != BOOT_MAGIC || (scratch[5] ^ scratch[7]) != -BOOT_MAGIC) return false;
    unsupported(self, "reboots to an address in the scratch registers");
    return true;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Watchdog *watchdog = self->state;
    switch (transfer->offset) {
    case CTRL: transfer->value = watchdog->control | watchdog->load; break;
    case LOAD: break;
    case REASON: transfer->value = watchdog->reason; break;
    case WATCHDOG_TICK:
        transfer->value = watchdog->tick | (watchdog->tick & TICK_ENABLE ? RUNNING : 0);
        break;
    default: transfer->value = watchdog->scratch[(transfer->offset - SCRATCH0) / 4];
    }
    return true;
}

static void write_control(Peripheral *self, uint32_t control) {
    Watchdog *watchdog = self->state;
    const uint32_t changed = control ^ watchdog->control;
    watchdog->control = control & (ENABLE | PAUSES);
    if (control & (TRIGGER | ENABLE) && boots_elsewhere(self)) return;
    if (control & TRIGGER) {
        watchdog->is_forced = true;
        request_reset(self, RESET_SOFTWARE);  // it is meant, and so is no bite
    } else if (changed & ENABLE) {
        count_down(self);
    }
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Watchdog *watchdog = self->state;
    if (transfer->offset == CTRL) {
        write_control(self, merged(watchdog->control, transfer));
    } else if (transfer->offset == LOAD) {
        watchdog->load = transfer->value & TIME;
        count_down(self);
    } else if (transfer->offset == WATCHDOG_TICK) {
        watchdog->tick = merged(watchdog->tick, transfer) & (TICK_ENABLE | TICK_CYCLES);
        count_down(self);
        signal_send(self, SIGNAL_SETTINGS, self->start);
    } else if (transfer->offset != REASON) {
        uint32_t *scratch = &watchdog->scratch[(transfer->offset - SCRATCH0) / 4];
        *scratch = merged(*scratch, transfer);
    }
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    Watchdog *watchdog = self->state;
    if (cause == RESET_PIN) *watchdog = (Watchdog){0};
    watchdog->reason = watchdog->is_forced ? BY_FORCE : cause == RESET_WATCHDOG ? BY_TIMER : 0;
    watchdog->is_forced = false;
    watchdog->control = PAUSES;
    watchdog->tick = TICK_ENABLE;
    signal_send(self, SIGNAL_SETTINGS, self->start);
}

const Model rp2040_watchdog = {
    .type = "rp2040-watchdog",
    .keys = {{"crystal", 12000000, 1000000, 50000000}},
    .size = SIZE,
    .state_size = sizeof(Watchdog),
    .kept_size = offsetof(Watchdog, control),
    .reset = reset,
    .read = read,
    .write = write,
};
