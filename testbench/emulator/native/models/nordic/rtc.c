// Nordic's RTC, a counter of 24 bits at 32,768 Hz: the chapter of that name in the nRF52840 Product
// Specification. An event happens only if INTEN or EVTEN has its bit, and reaches the PPI only through EVTEN.
//
// Left out: the delay of a task, and that a chip may miss a compare value which is just one step ahead.
#include "nordic.h"

enum { START = 0x00, STOP = 0x04, CLEAR = 0x08, TRIGOVRFLW = 0x0c };
enum { TICK = 0x100, OVRFLW = 0x104, COMPARE = 0x140, EVTEN = 0x340, EVTENCLR = 0x348 };
enum { COUNTER = 0x504, PRESCALER = 0x508, CC = 0x540 };
enum { CHANNELS = 4, LARGEST = 0xffffff, NEAR_OVERFLOW = 0xfffff0, LARGEST_PRESCALER = 0xfff };

typedef struct {
    Block block;
    uint64_t counted_at;  // the tick of its oscillator at which `count` was reached
    uint32_t count, routed;
    bool is_started;
} Rtc;

static uint32_t period(const Rtc *rtc) {
    return (SETTING(&rtc->block, PRESCALER) & LARGEST_PRESCALER) + 1;
}

static bool is_on(const Rtc *rtc, uint32_t event) {
    return (rtc->block.interrupts | rtc->routed) & event_bit(event);
}

static uint64_t steps_to(const Rtc *rtc, uint32_t value) {
    return ((value - rtc->count - 1) & LARGEST) + 1;
}

static uint64_t steps_to_event(const Rtc *rtc) {
    uint64_t steps = is_on(rtc, TICK) ? 1 : steps_to(rtc, 0);
    for (uint32_t channel = 0; channel < CHANNELS; channel++)
        if (is_on(rtc, COMPARE + 4 * channel))
            steps = earlier(steps, steps_to(rtc, SETTING(&rtc->block, CC + 4 * channel)));
    return steps;
}

static void announce(Peripheral *self, uint32_t event) {
    Rtc *rtc = self->state;
    if (rtc->routed & event_bit(event)) raise_event(self, &rtc->block, event);
    else if (is_on(rtc, event)) set_events(self, &rtc->block, rtc->block.events | event_bit(event));
}

static void catch_up(Peripheral *self) {
    Rtc *rtc = self->state;
    const uint64_t now = clock_ticks(self, LOW_HERTZ);
    if (!rtc->is_started) rtc->counted_at = now;
    for (uint64_t steps; (steps = earlier((now - rtc->counted_at) / period(rtc), steps_to_event(rtc)));) {
        rtc->counted_at += steps * period(rtc);
        rtc->count = (rtc->count + (uint32_t)steps) & LARGEST;
        announce(self, TICK);
        if (!rtc->count) announce(self, OVRFLW);
        for (uint32_t channel = 0; channel < CHANNELS; channel++)
            if ((SETTING(&rtc->block, CC + 4 * channel) & LARGEST) == rtc->count)
                announce(self, COMPARE + 4 * channel);
    }
}

static void set_alarm(Peripheral *self) {
    const Rtc *rtc = self->state;
    if (!rtc->is_started) alarm_at(self, 0, NEVER);
    else alarm_at_tick(self, rtc->counted_at + steps_to_event(rtc) * period(rtc), LOW_HERTZ);
}

static void match(Peripheral *self, uint32_t slot) {
    (void)slot;
    catch_up(self);
    set_alarm(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Rtc *rtc = self->state;
    if (transfer->offset == COUNTER) {
        if (rtc->is_started) {
            clock_observed(self);
            catch_up(self);
        }
        transfer->value = rtc->count;
        rtc->block.last_read = COUNTER;  // a look at OVRFLW beside it is no wait
    } else if (transfer->offset >= EVTEN && transfer->offset <= EVTENCLR) {
        transfer->value = rtc->routed;
    } else {
        return block_read(self, &rtc->block, transfer, rtc->is_started);
    }
    return true;
}

static void run_task(Rtc *rtc, uint32_t task) {
    if (task == START || task == STOP) rtc->is_started = task == START;
    if (task == CLEAR) rtc->count = 0;
    if (task == TRIGOVRFLW) rtc->count = NEAR_OVERFLOW;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Rtc *rtc = self->state;
    const uint32_t offset = transfer->offset;
    if (is_event(offset) || offset >= SETTINGS_END) return block_write(self, &rtc->block, transfer);
    catch_up(self);
    if (triggers_task(transfer)) run_task(rtc, offset);
    else if (offset >= EVTEN && offset <= EVTENCLR)
        rtc->routed = set_or_cleared(rtc->routed, EVTEN, transfer);
    else if (offset != PRESCALER || !rtc->is_started) block_write(self, &rtc->block, transfer);
    set_alarm(self);
    return true;
}

const Model nrf_rtc = {
    .type = "nrf-rtc",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Rtc),
    .read = read,
    .write = write,
    .alarm = match,
};
