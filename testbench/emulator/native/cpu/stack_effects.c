// What a block does to the stack pointer, read from its code. The encodings are those of the "Armv7-M
// Architecture Reference Manual", DDI 0403, chapter A5, and of "The RISC-V Instruction Set Manual, Volume I".
#include "internal.h"

typedef enum {
    KEEPS,
    ADDS,      // a constant, which is `amount`
    GROWS,     // by a register, as for an array of variable length
    MOVES,     // it takes another register's value
    REPLACES,  // it takes a value that has nothing to do with its old one
    COPIES,    // another register is computed from it
    LOADS,     // another register is loaded from memory
} EffectKind;

typedef struct {
    EffectKind kind;
    int32_t amount;
} Effect;

static Effect adds(uint32_t amount, bool is_negative) {
    return (Effect){ADDS, is_negative ? -(int32_t)amount : (int32_t)amount};
}

static Effect only(EffectKind kind) {
    return (Effect){kind, 0};
}

static Effect thumb_narrow(uint32_t code) {
    if ((code & 0xff00) == 0xb000) return adds(4 * (code & 0x7f), code & 0x80);
    if ((code & 0xf600) == 0xb400)  // PUSH and POP
        return adds(4 * (uint32_t)__builtin_popcount(code & 0x1ff), !(code & 0x800));
    if ((code & 0xff87) == 0x4485) return only(GROWS);
    if ((code & 0xff87) == 0x4685) return only(MOVES);
    if ((code & 0xfd78) == 0x4468 || (code & 0xf800) == 0xa800) return only(COPIES);
    return only((code & 0xf800) == 0x6800 || (code & 0xf800) == 0x4800 ? LOADS : KEEPS);
}

static Effect thumb_wide(uint32_t low, uint32_t high) {
    enum { SP = 13 };
    const bool from_sp = (low & 15) == SP, to_sp = (high >> 8 & 15) == SP;
    if (low == 0xe92d || low == 0xe8bd) return adds(4 * (uint32_t)__builtin_popcount(high), low == 0xe92d);
    // STRD, LDRD, VPUSH and VPOP with write-back
    if ((low & 0xfe6f) == 0xe86d || (low & 0xfe2f) == 0xec2d) return adds(4 * (high & 0xff), !(low & 0x80));
    if ((low & 0xfe00) == 0xf800) {  // one load or store
        if (low & 0x10 && high >> 12 == SP) return only(REPLACES);
        if (from_sp && !(low & 0x80) && (high & 0x900) == 0x900) return adds(high & 0xff, !(high & 0x200));
        return only(low & 0x10 ? LOADS : KEEPS);
    }
    if ((low & 0xfff0) == 0xf380 && (high & 0xd000) == 0x8000)  // MSR to MSP, PSP or CONTROL
        return only((high & 0xfe) == 8 || (high & 0xff) == 20 ? REPLACES : KEEPS);
    const bool has_immediate = (low & 0xf800) == 0xf000 && !(high & 0x8000);
    if (!has_immediate && (low & 0xfe00) != 0xea00) return only(KEEPS);
    if (!to_sp) return only(from_sp || (!has_immediate && (high & 15) == SP) ? COPIES : KEEPS);
    if (!from_sp) return only(MOVES);
    const uint32_t twelve = (low & 0x400) << 1 | (high >> 4 & 0x700) | (high & 0xff);
    if (has_immediate && low & 0x200) return adds(twelve, low & 0x80);  // ADDW and SUBW
    const uint32_t operation = low >> 5 & 15;
    if (!has_immediate || (operation != 8 && operation != 13)) return only(GROWS);
    return adds(twelve < 0x400 ? twelve & 0xff : (0x80 | (twelve & 0x7f)) << (32 - (twelve >> 7)),
                operation == 13);
}

static Effect riscv_compressed(uint32_t code) {
    enum { SP = 2 };
    const uint32_t operation = code & 0xe003, source = code >> 2 & 31;
    const bool to_sp = (code >> 7 & 31) == SP;
    const int32_t sign = code & 0x1000 ? -1 : 0;
    if (operation == 0x0000) return only(COPIES);  // C.ADDI4SPN
    if (operation == 0x4000) return only(LOADS);
    if (operation == 0x4002) return only(to_sp ? REPLACES : LOADS);
    if (operation == 0x0001 && to_sp) return (Effect){ADDS, 32 * sign + (int32_t)source};
    if (operation == 0x6001 && to_sp) {  // C.ADDI16SP
        const uint32_t bits =
            (code >> 2 & 0x10) | (code << 1 & 0x40) | (code << 4 & 0x180) | (code << 3 & 0x20);
        return (Effect){ADDS, 512 * sign + (int32_t)bits};
    }
    if (operation != 0x8002 || !source) return only(KEEPS);
    if (to_sp) return only(sign ? GROWS : MOVES);  // C.ADD and C.MV
    return only(source == SP ? COPIES : KEEPS);
}

static Effect riscv_wide(uint32_t code) {
    enum { SP = 2, LOAD = 0x03, IMMEDIATE = 0x13, AUIPC = 0x17, REGISTERS = 0x33, LUI = 0x37, SYSTEM = 0x73 };
    const uint32_t opcode = code & 0x7f;
    const bool to_sp = (code >> 7 & 31) == SP, from_sp = (code >> 15 & 31) == SP;
    if (opcode == LOAD) return only(to_sp ? REPLACES : LOADS);
    if (opcode == AUIPC || opcode == LUI || opcode == SYSTEM) return only(to_sp ? REPLACES : KEEPS);
    if (opcode != IMMEDIATE && opcode != REGISTERS) return only(KEEPS);
    if (!to_sp) return only(from_sp ? COPIES : KEEPS);
    if (!from_sp) return only(MOVES);
    return opcode == IMMEDIATE && !(code & 0x7000) ? (Effect){ADDS, (int32_t)code >> 20} : only(GROWS);
}

// Sets the block's `dip`, and its flags for the meter.
void describe_stack_effects(Core *core, Block *block) {
    int64_t offset = 0, lowest = 0;
    uint32_t flags = 0, conditional = 0;
    bool has_copy = false;
    for (uint32_t pc = block->address; pc - block->address < block->size;) {
        const uint32_t low = stored(core, pc, 2);
        const bool wide = core->setup.riscv ? (low & 3) == 3 : low >= 0xe800;
        const uint32_t high = wide ? stored(core, pc + 2, 2) : 0;
        Effect effect = core->setup.riscv ? (wide ? riscv_wide(low | high << 16) : riscv_compressed(low))
                                          : (wide ? thumb_wide(low, high) : thumb_narrow(low));
        // A compiler makes room by way of a copy. A scheduler loads the next task's stack pointer.
        if (effect.kind == COPIES || effect.kind == LOADS) has_copy = effect.kind == COPIES;
        if (effect.kind == MOVES) effect.kind = has_copy ? GROWS : REPLACES;
        if (effect.kind == ADDS && conditional) effect.kind = effect.amount < 0 ? GROWS : KEEPS;

        if (effect.kind == GROWS) flags |= BLOCK_LOSES_STACK;
        if (effect.kind == REPLACES) flags |= BLOCK_LOSES_STACK | BLOCK_SWITCHES_STACK;
        if (effect.kind == ADDS && !flags) offset += effect.amount;
        if (offset < lowest) lowest = offset;
        if (!core->setup.riscv && (low & 0xff00) == 0xbf00 && low & 15)  // IT
            conditional = 4 - (uint32_t)__builtin_ctz(low);
        else if (conditional) conditional--;
        pc += wide ? 4 : 2;
    }
    const uint64_t words = (uint64_t)-lowest / 4;
    block->dip = words <= MAX_DIP ? words : 0;
    block->flags |= flags | (words > MAX_DIP ? BLOCK_LOSES_STACK : words ? BLOCK_DIPS : 0);
}
