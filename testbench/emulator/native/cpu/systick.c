// SysTick: "Armv7-M Architecture Reference Manual", DDI 0403, section B3.3. It does not count, but knows the
// cycle at which it next wraps. It leaves out the calibration value, which reads 0.
#include "internal.h"

enum { SYSTICK_CONTROL = 0, SYSTICK_RELOAD = 4, SYSTICK_VALUE = 8 };
enum { SYSTICK_ENABLE = 1, SYSTICK_INTERRUPT = 2, SYSTICK_CORE_CLOCK = 4, SYSTICK_WRAPPED = 1 << 16 };

// The first of `at`, `at + period`, ... that is still to come.
static uint64_t next_after_now(const Core *core, uint64_t at, uint64_t period) {
    const uint64_t late = now(core) - at;
    return at + (late < period ? period : (late / period + 1) * period);
}

static uint64_t systick_step(const Core *core) {
    return core->state.devices.systick.control & SYSTICK_CORE_CLOCK ? 1 : core->setup.systick_divider;
}

void systick_advance(Core *core) {
    SysTick *systick = &core->state.devices.systick;
    if (!(systick->control & SYSTICK_ENABLE) || now(core) < systick->zero_at) return;
    systick->wrapped = true;
    if (systick->control & SYSTICK_INTERRUPT) nvic_pend(core, SYSTICK);
    const uint64_t period = (systick->reload + 1ull) * systick_step(core);
    systick->zero_at = systick->reload ? next_after_now(core, systick->zero_at, period) : NEVER;
}

static uint32_t systick_value(const Core *core) {
    const SysTick *systick = &core->state.devices.systick;
    if (!(systick->control & SYSTICK_ENABLE)) return systick->stopped_value;
    if (systick->zero_at == NEVER) return 0;
    const uint64_t steps = (systick->zero_at - now(core) + systick_step(core) - 1) / systick_step(core);
    return steps == systick->reload + 1ull ? 0 : (uint32_t)steps;  // it reloads one step after reaching 0
}

static void systick_start_at(Core *core, uint32_t value) {
    SysTick *systick = &core->state.devices.systick;
    systick->stopped_value = value;
    systick->zero_at = value || systick->reload
                           ? now(core) + (value ? value : systick->reload + 1ull) * systick_step(core)
                           : NEVER;
}

uint32_t systick_read(Core *core, uint32_t offset) {
    SysTick *systick = &core->state.devices.systick;
    if (offset == SYSTICK_RELOAD) return systick->reload;
    if (offset != SYSTICK_CONTROL && offset != SYSTICK_VALUE) return 0;
    read_clock(core);
    systick_advance(core);
    if (offset == SYSTICK_VALUE) return systick_value(core);
    const bool wrapped = systick->wrapped;
    systick->wrapped = false;
    return systick->control | (wrapped ? SYSTICK_WRAPPED : 0);
}

void systick_write(Core *core, uint32_t offset, uint32_t value) {
    SysTick *systick = &core->state.devices.systick;
    systick_advance(core);
    const uint32_t count = systick_value(core);
    if (offset == SYSTICK_CONTROL) {
        systick->control = value & (SYSTICK_ENABLE | SYSTICK_INTERRUPT | SYSTICK_CORE_CLOCK);
        systick_start_at(core, count);
    } else if (offset == SYSTICK_RELOAD) {
        systick->reload = value & 0xffffff;
        if (systick->zero_at == NEVER) systick_start_at(core, 0);
    } else if (offset == SYSTICK_VALUE) {
        systick->wrapped = false;
        systick_start_at(core, 0);
    }
    request_slow_path(core);
}

// A wrap is an event only if it would make the interrupt pending. Others are caught up with later.
uint64_t systick_next_event(const Core *core) {
    const SysTick *systick = &core->state.devices.systick;
    const bool interrupts = systick->control & SYSTICK_ENABLE && systick->control & SYSTICK_INTERRUPT;
    return interrupts && !nvic_is_pending(core, SYSTICK) ? systick->zero_at : NEVER;
}
