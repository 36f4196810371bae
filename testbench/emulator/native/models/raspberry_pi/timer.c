// The timer of 64 bits and its four alarms: RP2040 Datasheet, section 4.6. It counts the watchdog's ticks.
//
// Left out: the pause for a debugger, and a clk_ref that is not the crystal.
#include "tick.h"

enum { TIMEHW = 0x00, TIMELW = 0x04, TIMEHR = 0x08, TIMELR = 0x0c, ALARM0 = 0x10, ARMED = 0x20 };
enum { TIMERAWH = 0x24, TIMERAWL = 0x28, DBGPAUSE = 0x2c, PAUSE = 0x30, INTR = 0x34, INTE = 0x38 };
enum { INTF = 0x3c, INTS = 0x40, SIZE = 0x44 };
enum { ALARMS = 4, ALL_ALARMS = 0xf, KEY_WATCHDOG = 0, KEY_CRYSTAL };

typedef struct {
    uint64_t offset;  // what the count is ahead of the ticks since power-on
    uint64_t due[ALARMS];
    uint32_t registers[SIZE / 4], hertz;  // which is 0 while it stands still
} Timer;

#define REGISTER(offset) timer->registers[(offset) / 4]

static uint64_t count(const Peripheral *self) {
    const Timer *timer = self->state;
    return timer->offset + (timer->hertz ? clock_ticks(self, timer->hertz) : 0);
}

static uint32_t interrupts(const Timer *timer) {
    return ((REGISTER(INTR) & REGISTER(INTE)) | REGISTER(INTF)) & ALL_ALARMS;
}

// An alarm of the core may come a little early, as cycles are rounded down. It is then set again.
static void check_alarm(Peripheral *self, uint32_t index) {
    Timer *timer = self->state;
    const int64_t left = (int64_t)(timer->due[index] - count(self));
    if (left <= 0) {
        REGISTER(INTR) |= REGISTER(ARMED) & 1u << index;
        REGISTER(ARMED) &= ~(1u << index);
    }
    if (REGISTER(ARMED) >> index & 1 && timer->hertz) alarm_after(self, index, (uint64_t)left, timer->hertz);
    else alarm_at(self, index, NEVER);
    output_set(self, index, interrupts(timer) >> index & 1);
}

// It waits for the low word to be equal, so a time that has just passed comes only after a whole turn.
static void aim(Peripheral *self, uint32_t index) {
    Timer *timer = self->state;
    const uint64_t now = count(self);
    timer->due[index] = now + (uint32_t)(REGISTER(ALARM0 + 4 * index) - now);
    check_alarm(self, index);
}

// After a change of the count or of its rate.
static void go_on_from(Peripheral *self, uint64_t value) {
    Timer *timer = self->state;
    uint32_t tick;
    bus_read(self, self->settings[KEY_WATCHDOG] + WATCHDOG_TICK, 4, &tick);
    timer->hertz = REGISTER(PAUSE) & 1 ? 0 : tick_hertz(tick, self->settings[KEY_CRYSTAL]);
    timer->offset += value - count(self);
    for (uint32_t index = 0; index < ALARMS; index++) aim(self, index);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == TIMELR || offset == TIMERAWL) {
        clock_observed(self);
        transfer->value = (uint32_t)count(self);
        if (offset == TIMELR) REGISTER(TIMEHR) = (uint32_t)(count(self) >> 32);
    } else if (offset == TIMERAWH) {
        transfer->value = (uint32_t)(count(self) >> 32);
    } else {
        if (REGISTER(ARMED) && (offset == ARMED || offset == INTR || offset == INTS)) clock_awaited(self);
        transfer->value = offset == INTS ? interrupts(timer) : REGISTER(offset);
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == ARMED || offset == INTR) REGISTER(offset) &= ~transfer->value;
    else if (offset != TIMEHR) REGISTER(offset) = merged(REGISTER(offset), transfer);

    if (offset == TIMEHW) {
        go_on_from(self, (uint64_t)REGISTER(TIMEHW) << 32 | REGISTER(TIMELW));
    } else if (offset == PAUSE) {
        go_on_from(self, count(self));
    } else if (offset >= ALARM0 && offset < ARMED) {
        REGISTER(ARMED) |= 1u << (offset - ALARM0) / 4;
        aim(self, (offset - ALARM0) / 4);
    } else {
        for (uint32_t index = 0; index < ALARMS; index++) {
            if (!(REGISTER(ARMED) >> index & 1)) alarm_at(self, index, NEVER);
            output_set(self, index, interrupts(timer) >> index & 1);
        }
    }
    return true;
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    if (signal == SIGNAL_SETTINGS && value == self->settings[KEY_WATCHDOG]) go_on_from(self, count(self));
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Timer *timer = self->state;
    REGISTER(DBGPAUSE) = 7;
    go_on_from(self, 0);
}

const Model rp2040_timer = {
    .type = "rp2040-timer",
    .keys = {{"watchdog", 0, 1, UINT32_MAX}, {"crystal", 12000000, 1000000, 50000000}},
    .size = SIZE,
    .outputs = ALARMS,
    .state_size = sizeof(Timer),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = check_alarm,
    .hear = hear,
};
