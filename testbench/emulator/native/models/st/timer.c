// ST's basic, general-purpose and advanced timers: RM0090 (STM32F4), sections 17 to 20.
//
// The counter has a *position* in its period, which only ever goes up, and from which the count follows in
// each of the three ways to count. Flags are caught up with when something looks, and an alarm is set only
// for one that would raise an interrupt.
//
// Left out: the pins, so nothing is captured and an encoder stands still; DMA requests; links between timers;
// and preloading, so a new prescaler or period holds at once.
#include "model.h"

enum { CR1 = 0x00, SMCR = 0x08, DIER = 0x0c, SR = 0x10, EGR = 0x14, CCMR1 = 0x18, CNT = 0x24, PSC = 0x28 };
enum { ARR = 0x2c, RCR = 0x30, CCR1 = 0x34, SIZE = 0x6c };
enum { CEN = 1, UDIS = 2, URS = 4, ONE_PULSE = 8, DOWN = 0x10, CENTRED = 0x60 };                    // CR1
enum { SLAVE_MODE = 7, LAST_ENCODER_MODE = 3, EXTERNAL_CLOCK_MODE = 7, EXTERNAL_CLOCK = 1 << 14 };  // SMCR
enum { UPDATE = 1, COMPARES = 0x1e, CHANNELS = 4 };  // the same bits in DIER, SR and EGR
enum { UPDATE_OUTPUT, COMPARE_OUTPUT, OUTPUTS };
enum { BITS, PRESCALER_REGISTER, PRESCALER_SHIFT };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint64_t position, position_at;  // and the cycle at which it was reached
    uint32_t step;                   // cycles for each position; 0 while it stands still
    uint32_t repetitions;            // wraps that are still to pass with no update
} Timer;

#define REGISTER(offset) (timer->registers[(offset) / 4])

static uint32_t largest_count(const Peripheral *self) {
    return UINT32_MAX >> (32 - self->settings[BITS]);
}

// Positions between two wraps. A centred counter wraps at both ends, and so twice in its period.
static uint64_t run_length(const Timer *timer) {
    return REGISTER(CR1) & CENTRED ? later(REGISTER(ARR), 1) : REGISTER(ARR) + 1ull;
}

static uint64_t period(const Timer *timer) {
    return REGISTER(CR1) & CENTRED ? 2 * run_length(timer) : run_length(timer);
}

static bool counts_down(const Timer *timer) {
    return REGISTER(CR1) & CENTRED ? timer->position >= run_length(timer) : REGISTER(CR1) & DOWN;
}

// On the way down, a count and its position add up to this.
static uint64_t mirror(const Timer *timer) {
    return REGISTER(CR1) & CENTRED ? period(timer) : REGISTER(ARR);
}

static uint32_t count(const Timer *timer) {
    return (uint32_t)(counts_down(timer) ? mirror(timer) - timer->position : timer->position);
}

static bool is_capturing(const Timer *timer, uint32_t channel) {
    return REGISTER(CCMR1 + 4 * (channel / 2)) >> 8 * (channel % 2) & 3;
}

// From 1 to a whole period.
static uint64_t steps_to(const Timer *timer, uint64_t position) {
    return (position + period(timer) - timer->position - 1) % period(timer) + 1;
}

static uint64_t steps_to_update(const Timer *timer) {
    return run_length(timer) * (timer->repetitions + 1ull) - timer->position % run_length(timer);
}

static uint64_t steps_to_match(const Timer *timer, uint32_t channel) {
    const uint32_t compare = REGISTER(CCR1 + 4 * channel);
    if (is_capturing(timer, channel) || compare > REGISTER(ARR)) return NEVER;
    const uint64_t up = steps_to(timer, compare), down = steps_to(timer, mirror(timer) - compare);
    if (REGISTER(CR1) & CENTRED) return earlier(up, down);
    return REGISTER(CR1) & DOWN ? down : up;
}

static void catch_up(Peripheral *self) {
    Timer *timer = self->state;
    uint64_t steps = timer->step ? (clock_now(self) - timer->position_at) / timer->step : 0;
    if (!steps) return;
    const uint64_t to_update = steps_to_update(timer);
    const bool stops = steps >= to_update && REGISTER(CR1) & ONE_PULSE;
    if (stops) steps = to_update;
    for (uint32_t channel = 0; channel < CHANNELS; channel++)
        if (!(REGISTER(SR) & 2u << channel) && steps >= steps_to_match(timer, channel))
            REGISTER(SR) |= 2u << channel;
    if (steps >= to_update && !(REGISTER(CR1) & UDIS)) REGISTER(SR) |= UPDATE;
    const uint64_t wraps = (timer->position % run_length(timer) + steps) / run_length(timer);
    const uint64_t cycle = REGISTER(RCR) + 1ull;
    timer->repetitions =
        (uint32_t)(wraps <= timer->repetitions ? timer->repetitions - wraps
                                               : cycle - 1 - (wraps - timer->repetitions - 1) % cycle);
    timer->position = (timer->position + steps) % period(timer);
    timer->position_at += steps * timer->step;
    if (stops) {
        REGISTER(CR1) &= ~(uint32_t)CEN;
        timer->step = 0;
    }
}

static void update(Peripheral *self) {
    const Timer *timer = self->state;
    const uint32_t raised = REGISTER(DIER) & REGISTER(SR), awaited = REGISTER(DIER) & ~REGISTER(SR);
    output_set(self, UPDATE_OUTPUT, raised & UPDATE);
    output_set(self, COMPARE_OUTPUT, raised & COMPARES);
    uint64_t steps = awaited & UPDATE && !(REGISTER(CR1) & UDIS) ? steps_to_update(timer) : NEVER;
    for (uint32_t channel = 0; channel < CHANNELS; channel++)
        if (awaited & 2u << channel) steps = earlier(steps, steps_to_match(timer, channel));
    const bool never = !timer->step || steps > NEVER / 2 / timer->step;
    alarm_at(self, 0, never ? NEVER : timer->position_at + steps * timer->step);
}

static void on_alarm(Peripheral *self, uint32_t slot) {
    (void)slot;
    catch_up(self);
    update(self);
}

// A timer's clock is that of its bus, doubled if the bus is slower than the processor.
static uint32_t cycles_per_step(Peripheral *self) {
    const Timer *timer = self->state;
    const uint32_t mode = REGISTER(SMCR) & SLAVE_MODE, address = self->settings[PRESCALER_REGISTER];
    if (!(REGISTER(CR1) & CEN) || !REGISTER(ARR) || (mode && mode <= LAST_ENCODER_MODE)) return 0;
    if (mode == EXTERNAL_CLOCK_MODE || REGISTER(SMCR) & EXTERNAL_CLOCK) {
        left_out(self, "counts the edges of a pin or of another timer");
        return 0;
    }
    const uint32_t field = address ? bus_setting(self, address) >> self->settings[PRESCALER_SHIFT] & 7 : 0;
    return (REGISTER(PSC) + 1) << (field & 4 ? field & 3 : 0);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == CNT || offset == SR || offset == CR1) {
        if (timer->step) clock_observed(self);
        catch_up(self);
    }
    for (uint32_t channel = 0; offset == SR && channel < CHANNELS; channel++)
        if (is_capturing(timer, channel)) outside_read(self, offset);
    transfer->value = offset == CNT ? count(timer) : REGISTER(offset);
    if (offset == CR1 && REGISTER(CR1) & CENTRED && counts_down(timer)) transfer->value |= DOWN;
    return true;
}

static void generate_events(Peripheral *self, uint32_t events) {
    Timer *timer = self->state;
    REGISTER(SR) |= events & COMPARES;
    if (!(events & UPDATE)) return;
    timer->position = 0;
    timer->position_at = clock_now(self);
    timer->repetitions = REGISTER(RCR);
    if (!(REGISTER(CR1) & (URS | UDIS))) REGISTER(SR) |= UPDATE;
}

// The count stays as it is, or becomes what is written, whatever else changes. It cannot pass the period.
static void configure(Peripheral *self, const Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    const bool was_falling = counts_down(timer);
    const bool is_count = offset == CNT || offset == ARR || offset - CCR1 < 4 * CHANNELS;
    REGISTER(CNT) = count(timer);
    REGISTER(offset) = merged(REGISTER(offset), transfer);
    if (is_count) REGISTER(offset) &= largest_count(self);
    if (offset == PSC || offset == RCR) REGISTER(offset) &= 0xffff;
    if (REGISTER(CR1) & CENTRED) REGISTER(CR1) &= ~(uint32_t)DOWN;
    const uint64_t now_at = earlier(REGISTER(CNT), REGISTER(ARR));
    const bool falls = REGISTER(CR1) & CENTRED ? was_falling : REGISTER(CR1) & DOWN;
    timer->position = (falls ? mirror(timer) - now_at : now_at) % period(timer);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Timer *timer = self->state;
    catch_up(self);
    if (transfer->offset == SR) REGISTER(SR) &= merged(REGISTER(SR), transfer);
    else if (transfer->offset == EGR) generate_events(self, transfer->value);
    else configure(self, transfer);
    const uint32_t step = cycles_per_step(self);
    if (step != timer->step) timer->position_at = clock_now(self);
    timer->step = step;
    update(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Timer *timer = self->state;
    REGISTER(ARR) = largest_count(self);
}

const Model stm32_timer = {
    .type = "stm32-timer",
    .keys = {[BITS] = {"bits", 16, 16, 32},
             [PRESCALER_REGISTER] = {"prescaler_register", 0, 0, UINT32_MAX},
             [PRESCALER_SHIFT] = {"prescaler_shift", 0, 0, 29}},
    .size = SIZE,
    .outputs = OUTPUTS,
    .state_size = sizeof(Timer),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = on_alarm,
};
