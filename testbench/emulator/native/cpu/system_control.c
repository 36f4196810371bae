// The registers of the system control block that set the processor up or describe it: "Armv7-M Architecture
// Reference Manual", DDI 0403, sections B3.2 and B4.7. Those that have to do with exceptions are in nvic.c.
//
// A fault ends the run, so the fault status registers are always clear. Frames are aligned to 8 bytes
// whatever CCR.STKALIGN says. There are no caches, and of the feature registers only the FPU's.
#include <string.h>

#include "internal.h"

// Offsets in the system control space.
enum { CCR = 0xd14, SHCSR = 0xd24, CFSR = 0xd28, HFSR = 0xd2c, DFSR = 0xd30, CPACR = 0xd88 };
enum { MPU_FIRST = 0xd90, MPU_LAST = 0xdb8, STIR = 0xf00 };
enum { FPCCR = 0xf34, FPDSCR = 0xf3c, MVFR0 = 0xf40, MVFR1 = 0xf44, MVFR2 = 0xf48 };
enum { NONBASETHRDENA = 1, USERSETMPEND = 2, BFHFNMIGN = 1 << 8, STKALIGN = 1 << 9, STKOFHFNMIGN = 1 << 10 };
enum { CCR_CACHES = 7 << 16, SHCSR_ENABLES = 7 << 16, CPACR_FPU = 15 << 20, FPDSCR_MODES = 31 << 22 };
enum { SVCALLACT = 1 << 7, PENDSVACT = 1 << 10, SYSTICKACT = 1 << 11 };
#define FPCCR_ASPEN 0x80000000u
#define FPCCR_LSPEN 0x40000000u

static uint32_t fixed_ccr(const Core *core) {
    if (!has_main_extension(core)) return STKALIGN | CCR_UNALIGN_TRP;
    return is_armv8(core) ? STKALIGN | NONBASETHRDENA : cpu_part(core) == CORTEX_M7 ? STKALIGN : 0;
}

static uint32_t writable_ccr(const Core *core) {
    if (!has_main_extension(core)) return 0;
    return NONBASETHRDENA | USERSETMPEND | CCR_UNALIGN_TRP | CCR_DIV_0_TRP | BFHFNMIGN | STKALIGN |
           (is_armv8(core) ? STKOFHFNMIGN : 0) | (cpu_part(core) == CORTEX_M7 ? CCR_CACHES : 0);
}

void system_control_reset(Core *core) {
    core->state.devices.system_control = (SystemControl){
        .ccr = STKALIGN | fixed_ccr(core),
        .cpacr = has_fpu(core) && core->setup.follows_bootloader ? CPACR_FPU : 0,
        .fpccr = has_fpu(core) ? FPCCR_ASPEN | FPCCR_LSPEN : 0,
    };
}

bool is_open_to_all(const Core *core, uint32_t address) {
    return address == SYSTEM_CONTROL_SPACE + STIR && core->state.devices.system_control.ccr & USERSETMPEND;
}

static uint32_t active_handlers(const Core *core) {
    const Status *status = &core->state.status;
    uint32_t bits = 0;
    for (uint32_t level = 0; level < status->depth; level++) {
        const uint32_t number = status->active[level].number;
        bits |= number == SVCALL    ? SVCALLACT
                : number == PENDSV  ? PENDSVACT
                : number == SYSTICK ? SYSTICKACT
                                    : 0;
    }
    return bits;
}

static uint32_t fpu_features(const Core *core, uint32_t offset) {
    static const uint32_t m4[] = {0x10110021, 0x11000011, 0}, m7[] = {0x10110221, 0x12000011, 0x40},
                          m33[] = {0x10110021, 0x11000011, 0x40};
    if (!has_fpu(core)) return 0;
    return (is_armv8(core) ? m33 : cpu_part(core) == CORTEX_M7 ? m7 : m4)[(offset - MVFR0) / 4];
}

// A whole word. False for a register that is not one of these.
bool system_control_read(Core *core, uint32_t offset, uint32_t *value) {
    const SystemControl *control = &core->state.devices.system_control;
    switch (offset) {
    case CCR: *value = control->ccr; return true;
    case SHCSR: *value = has_main_extension(core) ? control->shcsr | active_handlers(core) : 0; return true;
    case CFSR:
    case HFSR:
    case DFSR: *value = 0; return true;
    case CPACR: *value = control->cpacr; return true;
    case FPCCR: *value = control->fpccr; return true;
    case FPDSCR: *value = control->fpdscr; return true;
    case MVFR0:
    case MVFR1:
    case MVFR2: *value = fpu_features(core, offset); return true;
    default:
        if (offset < MPU_FIRST || offset > MPU_LAST) return false;
        *value = mpu_read(core, offset - MPU_FIRST);
        return true;
    }
}

// Unicorn starts a new context of the FPU by its own FPCCR.ASPEN and FPDSCR, which only its saved state
// reaches. Each has a word for both security states.
static void tell_unicorn_of_fpu(Core *core) {
    const Setup *setup = &core->setup;
    const SystemControl *control = &core->state.devices.system_control;
    struct {
        uint32_t fpccr[2], fpdscr[2];
    } words;
    uint8_t *place = (uint8_t *)setup->context + setup->fpccr_offset;
    setup->unicorn.context_save(setup->engine, setup->context);
    memcpy(&words, place, sizeof words);
    for (int state = 0; state < 2; state++) {
        words.fpccr[state] = (words.fpccr[state] & ~FPCCR_ASPEN) | (control->fpccr & FPCCR_ASPEN);
        words.fpdscr[state] = control->fpdscr;
    }
    memcpy(place, &words, sizeof words);
    setup->unicorn.context_restore(setup->engine, setup->context);
}

void system_control_write(Core *core, uint32_t offset, uint32_t value) {
    SystemControl *control = &core->state.devices.system_control;
    core->checks.settings_changed = true;
    if (offset == CCR) {
        control->ccr = (value & writable_ccr(core)) | fixed_ccr(core);
    } else if (offset == SHCSR) {
        control->shcsr = value & SHCSR_ENABLES;
    } else if (offset >= MPU_FIRST && offset <= MPU_LAST) {
        mpu_write(core, offset - MPU_FIRST, value);
    } else if (offset == CPACR && has_fpu(core)) {
        control->cpacr = value & CPACR_FPU;
        control->has_set_cpacr = true;
    } else if ((offset == FPCCR || offset == FPDSCR) && has_fpu(core)) {
        if (offset == FPCCR) control->fpccr = value & (FPCCR_ASPEN | FPCCR_LSPEN);
        else control->fpdscr = value & FPDSCR_MODES;
        tell_unicorn_of_fpu(core);
    }
    choose_checked_blocks(core);
}
