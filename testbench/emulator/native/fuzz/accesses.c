// Which address an instruction is about to read or write. A hook on memory would slow every store down.
#include "internal.h"

// Accesses relative to the stack pointer or the PC are nothing that a handler shares.
static Access from(const Core *core, uint32_t base, uint32_t offset, bool is_store) {
    const bool is_private = core->setup.riscv ? base == 2 : base == 13 || base == 15;
    return is_private ? (Access){0}
                      : (Access){get_register(core, register_id(core, base)) + offset, is_store};
}

static Access wide_thumb(const Core *core, uint32_t low, uint32_t high) {
    const uint32_t base = low & 15, byte = high & 0xff;
    const bool is_store = !(low & 0x10);
    if ((low & 0xfe40) == 0xe800) return from(core, base, 0, is_store);  // LDM and STM
    if ((low & 0xfe40) == 0xe840)                                        // LDRD, LDREX and their stores
        return from(core, base, !(low & 0x100) ? 0 : low & 0x80 ? 4 * byte : -4 * byte, is_store);
    if ((low & 0xff20) == 0xed00)
        return from(core, base, low & 0x80 ? 4 * byte : -4 * byte, is_store);  // FPU
    if ((low & 0xfe00) != 0xf800) return (Access){0};
    if (low & 0x80) return from(core, base, high & 0xfff, is_store);
    if (high & 0x800) return from(core, base, !(high & 0x400) ? 0 : high & 0x200 ? byte : -byte, is_store);
    return from(core, base, get_register(core, register_id(core, high & 15)) << (high >> 4 & 3), is_store);
}

static Access thumb(const Core *core, uint32_t instruction) {
    const uint32_t low = instruction & 0xffff, base = low >> 3 & 7, offset = low >> 6 & 31;
    const bool is_store = !(low & 0x800);
    switch (low >> 12) {
    case 0x5: return from(core, base, get_register(core, ARM_R0 + (int)(offset & 7)), (low >> 9 & 7) < 3);
    case 0x6: return from(core, base, 4 * offset, is_store);
    case 0x7: return from(core, base, offset, is_store);
    case 0x8: return from(core, base, 2 * offset, is_store);
    case 0xc: return from(core, low >> 8 & 7, 0, is_store);
    default: return low >= 0xe800 ? wide_thumb(core, low, instruction >> 16) : (Access){0};
    }
}

static Access riscv(const Core *core, uint32_t instruction) {
    enum { LOAD = 0x03, STORE = 0x23, ATOMIC = 0x2f };
    const uint32_t base = instruction >> 15 & 31, offset = (uint32_t)((int32_t)instruction >> 20);
    if ((instruction & 0x4003) == 0x4000) {  // C.LW and C.SW
        const uint32_t scattered =
            (instruction >> 7 & 0x38) | (instruction >> 4 & 4) | (instruction << 1 & 0x40);
        return from(core, 8 + (instruction >> 7 & 7), scattered, instruction & 0x8000);
    }
    switch (instruction & 0x7f) {
    case LOAD: return from(core, base, offset, false);
    case STORE: return from(core, base, (offset & ~31u) | (instruction >> 7 & 31), true);
    case ATOMIC: return from(core, base, 0, true);
    default: return (Access){0};
    }
}

Access access_of(const Core *core, uint32_t instruction) {
    return core->setup.riscv ? riscv(core, instruction) : thumb(core, instruction);
}
