// Context 0 of the "RISC-V Platform-Level Interrupt Controller Specification", version 1.0.0.
// It leaves out the other contexts, and sources from 64 on.
#include "internal.h"

enum { PLIC_PENDING = 0x1000, PLIC_ENABLE = 0x2000, PLIC_THRESHOLD = 0x200000, PLIC_CLAIM = 0x200004 };

uint32_t plic_best_source(const RiscV *riscv) {
    uint32_t best = 0, priority = riscv->threshold;
    for (uint64_t rest = riscv->pending & riscv->enabled & ~riscv->claimed; rest; rest &= rest - 1) {
        const uint32_t source = (uint32_t)__builtin_ctzll(rest);
        if (riscv->priority[source] > priority) best = source, priority = riscv->priority[source];
    }
    return best;
}

void plic_set_line(Core *core, uint32_t source, bool asserted) {
    RiscV *riscv = &core->state.devices.riscv;
    const uint64_t bit = 1ull << source;
    if (asserted == ((riscv->asserted & bit) != 0)) return;
    riscv->asserted ^= bit;
    if (asserted && !(riscv->claimed & bit)) riscv->pending |= bit;
    request_slow_path(core);
}

uint32_t plic_read(Core *core, uint32_t offset) {
    RiscV *riscv = &core->state.devices.riscv;
    if (offset < 4 * PLIC_SOURCES) return riscv->priority[offset / 4];
    if (offset - PLIC_PENDING < 8) return half(riscv->pending, offset);
    if (offset - PLIC_ENABLE < 8) return half(riscv->enabled, offset);
    if (offset == PLIC_THRESHOLD) return riscv->threshold;
    const uint32_t source = offset == PLIC_CLAIM ? plic_best_source(riscv) : 0;
    if (source) riscv->pending &= ~(1ull << source), riscv->claimed |= 1ull << source;
    return source;
}

void plic_write(Core *core, uint32_t offset, uint32_t value) {
    RiscV *riscv = &core->state.devices.riscv;
    if (offset < 4 * PLIC_SOURCES) {
        riscv->priority[offset / 4] = value & 7;
    } else if (offset - PLIC_ENABLE < 8) {
        riscv->enabled = with_half(riscv->enabled, offset, value);
    } else if (offset == PLIC_THRESHOLD) {
        riscv->threshold = value & 7;
    } else if (offset == PLIC_CLAIM && value < PLIC_SOURCES) {
        riscv->claimed &= ~(1ull << value);
        riscv->pending |= riscv->asserted & 1ull << value;
    }
    request_slow_path(core);
}
