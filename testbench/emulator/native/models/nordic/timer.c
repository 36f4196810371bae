// Nordic's TIMER, as a timer and as a counter: the chapter of that name in the nRF52840 Product
// Specification.
//
// Left out: the delay of a task. Every instance has six channels, where a chip has four on some.
#include "nordic.h"

enum { START = 0x00, STOP = 0x04, COUNT = 0x08, CLEAR = 0x0c, SHUTDOWN = 0x10, CAPTURE = 0x40 };
enum { COMPARE = 0x140, MODE = 0x504, BITMODE = 0x508, PRESCALER = 0x510, CC = 0x540 };
enum { COMPARE_CLEAR = 1, COMPARE_STOP = 1 << 8 };  // SHORTS, for the first channel
enum { CHANNELS = 6, HERTZ = 16000000, LARGEST_PRESCALER = 9, FIRST_PRESCALER = 4 };
enum { KEY_BITS };

typedef struct {
    Block block;
    uint64_t counted_at;  // the tick of 16 MHz at which `count` was reached
    uint32_t count;
    uint32_t captured;  // a bit for each channel that holds a time which has not been read
    bool is_started;
} Timer;

static uint32_t largest_count(const Peripheral *self) {
    static const uint8_t bits[] = {16, 8, 24, 32};
    const Timer *timer = self->state;
    return UINT32_MAX >> (32 - earlier(bits[SETTING(&timer->block, BITMODE) & 3], self->settings[KEY_BITS]));
}

static uint32_t prescaler(const Timer *timer) {
    return (uint32_t)earlier(SETTING(&timer->block, PRESCALER) & 0xf, LARGEST_PRESCALER);
}

static bool counts_time(const Timer *timer) {
    return timer->is_started && !(SETTING(&timer->block, MODE) & 3);
}

// A channel matches when the count steps onto its value, so one that equals it now is a whole turn away.
static uint64_t steps_to_match(const Peripheral *self) {
    const Timer *timer = self->state;
    const uint32_t largest = largest_count(self);
    uint64_t steps = NEVER;
    for (uint32_t channel = 0; channel < CHANNELS; channel++)
        steps = earlier(steps, (SETTING(&timer->block, CC + 4 * channel) - timer->count - 1) & largest);
    return steps + 1;
}

// By no more than `steps_to_match`.
static void step(Peripheral *self, uint64_t steps) {
    Timer *timer = self->state;
    const uint32_t largest = largest_count(self), count = (timer->count + (uint32_t)steps) & largest;
    timer->count = count;
    for (uint32_t channel = 0; channel < CHANNELS; channel++) {
        if ((SETTING(&timer->block, CC + 4 * channel) & largest) != count) continue;
        raise_event(self, &timer->block, COMPARE + 4 * channel);
        if (timer->block.shorts & COMPARE_CLEAR << channel) timer->count = 0;
        if (timer->block.shorts & COMPARE_STOP << channel) timer->is_started = false;
    }
}

static void catch_up(Peripheral *self) {
    Timer *timer = self->state;
    const uint64_t now = clock_ticks(self, HERTZ);
    while (counts_time(timer)) {
        const uint64_t steps = earlier((now - timer->counted_at) >> prescaler(timer), steps_to_match(self));
        if (!steps) return;
        timer->counted_at += steps << prescaler(timer);
        step(self, steps);
    }
    timer->counted_at = now;
}

static void set_alarm(Peripheral *self) {
    const Timer *timer = self->state;
    if (!counts_time(timer)) alarm_at(self, 0, NEVER);
    else alarm_at_tick(self, timer->counted_at + (steps_to_match(self) << prescaler(timer)), HERTZ);
}

static void match(Peripheral *self, uint32_t slot) {
    (void)slot;
    catch_up(self);
    set_alarm(self);
}

static void run_task(Peripheral *self, uint32_t task) {
    Timer *timer = self->state;
    const uint32_t channel = index_in(task, CAPTURE, CHANNELS);
    if (task == START) timer->is_started = true;
    if (task == STOP || task == SHUTDOWN) timer->is_started = false;
    if (task == CLEAR || task == SHUTDOWN) timer->count = 0;
    if (task == COUNT && timer->is_started && !counts_time(timer)) step(self, 1);
    if (channel == CHANNELS) return;
    SETTING(&timer->block, CC + 4 * channel) = timer->count;
    timer->captured |= (uint32_t)counts_time(timer) << channel;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t channel = index_in(transfer->offset, CC, CHANNELS);
    if (timer->captured >> channel & 1) clock_observed(self);
    timer->captured &= ~(1u << channel);
    return block_read(self, &timer->block, transfer, counts_time(timer));
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    if (offset >= SETTINGS_END || (offset >= EVENTS && offset < SETTINGS))
        return block_write(self, &timer->block, transfer);
    catch_up(self);
    if (triggers_task(transfer)) run_task(self, offset);
    else block_write(self, &timer->block, transfer);
    set_alarm(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    SETTING(&((Timer *)self->state)->block, PRESCALER) = FIRST_PRESCALER;
}

const Model nrf_timer = {
    .type = "nrf-timer",
    .keys = {[KEY_BITS] = {"bits", 32, 8, 32}},
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Timer),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = match,
};
