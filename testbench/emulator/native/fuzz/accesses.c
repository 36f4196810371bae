// Which address an instruction is about to read or write. A hook on memory would slow every store down.
#include "internal.h"

// Accesses relative to the stack pointer or the PC are nothing that a handler shares.
static Access from(const Core *core, uint32_t base, uint32_t offset, bool is_store) {
    const bool is_private = core->setup.riscv ? base == 2 : base == 13 || base == 15;
    return is_private ? (Access){0}
                      : (Access){get_register(core, register_id(core, base)) + offset, is_store};
}

static Operand at(uint32_t base, uint32_t offset, uint32_t size, bool is_store) {
    return (Operand){.size = (uint8_t)size, .base = (uint8_t)base, .offset = offset, .is_store = is_store};
}

static Operand indexed(uint32_t base, uint32_t index, uint32_t shift, uint32_t size, bool is_store) {
    Operand operand = at(base, 0, size, is_store);
    operand.has_index = true;
    operand.index = (uint8_t)index;
    operand.shift = (uint8_t)shift;
    return operand;
}

// Words that no Cortex-M takes from an unaligned address.
static Operand words(uint32_t base, uint32_t offset, bool is_store) {
    Operand operand = at(base, offset, 4, is_store);
    operand.must_align = true;
    return operand;
}

static Operand wide_thumb(uint32_t low, uint32_t high) {
    const uint32_t base = low & 15, byte = high & 0xff;
    const uint32_t word_offset = !(low & 0x100) ? 0 : low & 0x80 ? 4 * byte : -4 * byte;
    const bool is_store = !(low & 0x10);
    if (base == 15) return (Operand){0};                            // a constant among the code
    if ((low & 0xfe40) == 0xe800) return words(base, 0, is_store);  // LDM and STM
    if ((low & 0xff60) == 0xe840) {  // LDREX, its kin and TBB. Unicorn checks their alignment.
        Operand operand = at(base, low & 0x80 ? 0 : 4 * byte, 1, is_store);
        operand.is_exclusive = !(low & 0x80) || high & 0x40;
        return operand;
    }
    if ((low & 0xfe40) == 0xe840) return words(base, word_offset, is_store);  // LDRD and STRD
    if ((low & 0xfe00) == 0xec00 && low & 0x180 && (high & 0xe00) == 0xa00)   // VLDR, VLDM and their stores
        return words(base, word_offset, is_store);
    if ((low & 0xfe00) != 0xf800) return (Operand){0};
    const bool is_hint = high >> 12 == 15 && !(low & 0x40);
    const uint32_t size = is_hint ? 1 : 1u << (low >> 5 & 3);
    if (low & 0x80) return at(base, high & 0xfff, size, is_store);
    if (high & 0x800) return at(base, !(high & 0x400) ? 0 : high & 0x200 ? byte : -byte, size, is_store);
    return indexed(base, high & 15, high >> 4 & 3, size, is_store);
}

// It leaves out the narrow encodings that are relative to the stack pointer, which are always aligned.
Operand thumb_operand(uint32_t instruction) {
    static const uint8_t indexed_sizes[] = {4, 2, 1, 1, 4, 2, 1, 2};
    const uint32_t low = instruction & 0xffff, base = low >> 3 & 7, offset = low >> 6 & 31;
    const bool is_store = !(low & 0x800);
    switch (low >> 12) {
    case 0x5: return indexed(base, offset & 7, 0, indexed_sizes[low >> 9 & 7], (low >> 9 & 7) < 3);
    case 0x6: return at(base, 4 * offset, 4, is_store);
    case 0x7: return at(base, offset, 1, is_store);
    case 0x8: return at(base, 2 * offset, 2, is_store);
    case 0xc: return words(low >> 8 & 7, 0, is_store);
    default: return low >= 0xe800 ? wide_thumb(low, instruction >> 16) : (Operand){0};
    }
}

static uint32_t whole_offset(const Core *core, Operand operand) {
    return operand.has_index ? get_register(core, register_id(core, operand.index)) << operand.shift
                             : operand.offset;
}

uint32_t operand_address(const Core *core, Operand operand) {
    return get_register(core, register_id(core, operand.base)) + whole_offset(core, operand);
}

static Access thumb(const Core *core, uint32_t instruction) {
    const Operand operand = thumb_operand(instruction);
    return operand.size ? from(core, operand.base, whole_offset(core, operand), operand.is_store)
                        : (Access){0};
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
