// The time base of ST's timers: RM0090 (STM32F4), section 18.
#include "model.h"

enum { CR1 = 0x00, DIER = 0x0c, SR = 0x10, EGR = 0x14, CNT = 0x24, PSC = 0x28, ARR = 0x2c, SIZE = 0x68 };
enum { ENABLE = 1, QUIET_RESTART = 4, ONE_PULSE = 8, UPDATE = 1 };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint64_t update_at;
} Timer;

#define REGISTER(offset) timer->registers[(offset) / 4]

static uint64_t period(const Timer *timer) {
    return (REGISTER(ARR) + 1ull) * (REGISTER(PSC) + 1ull);
}

static void catch_up(Peripheral *self) {
    Timer *timer = self->state;
    if (!(REGISTER(CR1) & ENABLE) || clock_now(self) < timer->update_at) return;
    REGISTER(SR) = UPDATE;
    timer->update_at += ((clock_now(self) - timer->update_at) / period(timer) + 1) * period(timer);
    if (REGISTER(CR1) & ONE_PULSE) REGISTER(CR1) &= ~(uint32_t)ENABLE, REGISTER(CNT) = 0;
}

static uint32_t count(const Peripheral *self) {
    const Timer *timer = self->state;
    if (!(REGISTER(CR1) & ENABLE)) return REGISTER(CNT);
    return (uint32_t)((period(timer) - (timer->update_at - clock_now(self))) / (REGISTER(PSC) + 1ull));
}

static void update(Peripheral *self, uint32_t slot) {
    const Timer *timer = self->state;
    catch_up(self);
    output_set(self, 0, REGISTER(SR) & REGISTER(DIER) & UPDATE);
    alarm_at(self, slot,
             REGISTER(CR1) & ENABLE && REGISTER(DIER) & ~REGISTER(SR) & UPDATE ? timer->update_at : NEVER);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    if (REGISTER(CR1) & ENABLE && (offset == CNT || offset == SR || offset == CR1)) clock_observed(self);
    update(self, 0);
    transfer->value = offset == CNT ? count(self) : REGISTER(offset);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Timer *timer = self->state;
    const uint32_t offset = transfer->offset;
    catch_up(self);
    REGISTER(CNT) = count(self);
    if (offset == SR) REGISTER(SR) &= transfer->value;
    else if (offset != EGR) REGISTER(offset) = merged(REGISTER(offset), transfer);
    if (offset == EGR && transfer->value & UPDATE)
        REGISTER(CNT) = 0, REGISTER(SR) |= !(REGISTER(CR1) & QUIET_RESTART);
    if (offset == CR1 || (offset >= EGR && offset <= ARR))
        timer->update_at =
            clock_now(self) + period(timer) - earlier(REGISTER(CNT), REGISTER(ARR)) * (REGISTER(PSC) + 1ull);
    update(self, 0);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Timer *timer = self->state;
    REGISTER(ARR) = UINT32_MAX;
}

const Model stm32_timer = {
    .type = "stm32-timer",
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Timer),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = update,
};
