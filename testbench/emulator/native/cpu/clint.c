// The timer and the software interrupt of one RV32 hart: SiFive's "FU540-C000 Manual", chapter 9.
// It leaves out the other harts.
#include "internal.h"

enum { CLINT_MSIP = 0, CLINT_MTIMECMP = 0x4000, CLINT_MTIME = 0xbff8 };

void clint_advance(Core *core) {
    RiscV *riscv = &core->state.devices.riscv;
    if (now(core) < riscv->timer_at) return;
    riscv->timer = true;
    riscv->timer_at = NEVER;
}

uint32_t clint_read(Core *core, uint32_t offset, uint32_t hertz) {
    const RiscV *riscv = &core->state.devices.riscv;
    if (offset - CLINT_MTIME < 8)
        return half(scale(read_clock(core), hertz, core->setup.hertz) + riscv->offset, offset);
    if (offset - CLINT_MTIMECMP < 8) return half(riscv->compare, offset);
    return offset == CLINT_MSIP && riscv->software;
}

void clint_write(Core *core, uint32_t offset, uint32_t hertz, uint32_t value) {
    RiscV *riscv = &core->state.devices.riscv;
    const uint64_t ticks = scale(now(core), hertz, core->setup.hertz);
    if (offset == CLINT_MSIP) riscv->software = value & 1;
    else if (offset - CLINT_MTIMECMP < 8) riscv->compare = with_half(riscv->compare, offset, value);
    else if (offset - CLINT_MTIME < 8)
        riscv->offset = with_half(ticks + riscv->offset, offset, value) - ticks;
    riscv->timer = ticks + riscv->offset >= riscv->compare;
    const uint64_t left = riscv->compare - (ticks + riscv->offset);
    const bool never =
        riscv->timer || left / hertz > UINT32_MAX / 2;  // all ones is how firmware turns it off
    riscv->timer_at = never ? NEVER : scale(ticks + left, core->setup.hertz, hertz) + 1;
    request_slow_path(core);
}
