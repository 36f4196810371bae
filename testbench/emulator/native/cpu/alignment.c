// Finds out, without running a block of Thumb code, on what the alignment of its addresses depends. The
// encodings are those of the "Armv7-M Architecture Reference Manual", DDI 0403, chapter A5.
//
// Each register has a set of sources: it is a multiple of 4 if those registers were when the block began. An
// empty set means always. Sums, moves and constants are followed, and any other result is SOURCE_UNKNOWN. The
// sets only choose the instructions that checks.c looks at, so no firmware is blamed on their word.
#include "internal.h"

enum { SP = 13, PC = 15 };
enum { AND = 0, BIC = 1, ORR = 2, ADD = 8, SUB = 13 };  // operations of the wide encodings

void start_sources(Sources *sources) {
    *sources = (Sources){0};
    for (uint32_t number = 0; number < PC; number++)
        if (number != SP) sources->of[number] = (uint16_t)(1u << number);
}

static uint32_t constant(uint32_t value) {
    return value % 4 ? SOURCE_UNKNOWN : 0;
}

// In an IT block the register may also keep its old value.
void assign_sources(Sources *sources, uint32_t number, uint32_t set) {
    if (number == SP || number == PC) return;
    sources->of[number] = (uint16_t)(sources->conditional ? sources->of[number] | set : set);
}

static void forget(Sources *sources, uint32_t registers) {
    for (; registers; registers &= registers - 1)
        assign_sources(sources, (uint32_t)__builtin_ctz(registers), SOURCE_UNKNOWN);
}

static uint32_t literal(const Core *core, uint32_t pc, uint32_t offset) {
    return constant(stored(core, ((pc + 4) & ~3u) + offset, 4));
}

static void follow_narrow(const Core *core, Sources *sources, uint32_t pc, uint32_t code) {
    const uint16_t *of = sources->of;
    const uint32_t first = code & 7, second = code >> 3 & 7, third = code >> 6 & 7, upper = code >> 8 & 7;
    const uint32_t any_first = first | (code >> 4 & 8), any_second = code >> 3 & 15;
    switch (code >> 11) {
    case 0x00: assign_sources(sources, first, (code >> 6 & 31) >= 2 ? 0 : of[second]); break;  // LSL
    case 0x03:                                                                                 // ADD and SUB
        assign_sources(sources, first, of[second] | (code & 0x400 ? constant(third) : of[third]));
        break;
    case 0x04: assign_sources(sources, upper, constant(code)); break;  // MOV
    case 0x06:
    case 0x07: assign_sources(sources, upper, of[upper] | constant(code)); break;  // ADD and SUB
    case 0x08:
        if (code >> 8 == 0x44) assign_sources(sources, any_first, of[any_first] | of[any_second]);  // ADD
        else if (code >> 8 == 0x46) assign_sources(sources, any_first, of[any_second]);             // MOV
        else if (code < 0x4400 && (code & 0xffc0) != 0x4280) forget(sources, 1u << first);  // but for CMP
        break;
    case 0x09: assign_sources(sources, upper, literal(core, pc, 4 * (code & 0xff))); break;
    case 0x0a:  // stores, and LDRSB
        if (code >= 0x5600) forget(sources, 1u << first);
        break;
    case 0x01:
    case 0x02:  // shifts to the right, and then loads
    case 0x0b:
    case 0x0d:
    case 0x0f:
    case 0x11: forget(sources, 1u << first); break;
    case 0x13: forget(sources, 1u << upper); break;  // LDR from the stack
    case 0x14:
    case 0x15: assign_sources(sources, upper, 0); break;  // an address in the code or on the stack
    case 0x16:
    case 0x17:
        if ((code & 0xf700) == 0xb200) forget(sources, 1u << first);  // extensions and reversals
        if ((code & 0xfe00) == 0xbc00) forget(sources, code & 0xff);  // POP
        break;
    case 0x19: forget(sources, code & 0xff); break;  // LDM
    default: break;
    }
}

static uint32_t operate(uint32_t operation, uint32_t left, uint32_t right) {
    if (operation == AND || operation == BIC) return left;
    return operation == ORR || operation == ADD || operation == SUB ? left | right : SOURCE_UNKNOWN;
}

static uint32_t with_immediate(const Sources *sources, uint32_t low, uint32_t high) {
    const uint32_t left = sources->of[low & 15];
    if (!(low & 0x200)) {
        const uint32_t rotation = (low >> 6 & 16) | (high >> 11 & 14) | (high >> 7 & 1);
        return operate(low >> 5 & 15, left, constant(rotation < 8 ? high : high << (32 - rotation)));
    }
    switch (low & 0x1f0) {
    case 0x000:
    case 0x0a0: return left | constant(high);        // ADDW and SUBW
    case 0x040: return constant(high);               // MOVW
    case 0x0c0: return sources->of[high >> 8 & 15];  // MOVT
    default: return SOURCE_UNKNOWN;
    }
}

static void follow_wide(const Core *core, Sources *sources, uint32_t pc, uint32_t low, uint32_t high) {
    const uint32_t base = low & 15, result = high >> 8 & 15, loaded = high >> 12;
    const bool is_load = low & 0x10;
    if ((low & 0xfe40) == 0xe800) {  // LDM and STM
        if (is_load) forget(sources, high);
    } else if ((low & 0xfe40) == 0xe840) {  // LDRD, STRD and the exclusives
        const bool is_dual = low & 0x120;
        if (is_load || !is_dual) forget(sources, 1u << loaded | 1u << result);
        if (!is_dual) forget(sources, 1u << (high & 15));
    } else if ((low & 0xfe00) == 0xea00) {  // with a shifted register
        const uint32_t shift = (high >> 10 & 28) | (high >> 6 & 3);
        const uint32_t right = high & 0x30 ? SOURCE_UNKNOWN : shift >= 2 ? 0 : sources->of[high & 15];
        assign_sources(sources, result, operate(low >> 5 & 15, sources->of[base], right));
    } else if ((low & 0xec00) == 0xec00) {  // moves from the FPU
        if ((low & 0xeff0) == 0xec50) forget(sources, 1u << loaded | 1u << base);
        if ((low & 0xef10) == 0xee10 && high & 0x10) forget(sources, 1u << loaded);
    } else if ((low & 0xf800) == 0xf000) {
        if (!(high & 0x8000)) assign_sources(sources, result, with_immediate(sources, low, high));
        else if (low == 0xf3ef)  // MRS, of which MSP and PSP are aligned
            assign_sources(sources, result, (high & 0xfe) == 8 ? 0 : SOURCE_UNKNOWN);
    } else if (low == 0xf8df) {
        assign_sources(sources, loaded, literal(core, pc, high & 0xfff));
    } else if ((low & 0xfe00) == 0xf800) {  // one load or store, which may move its base
        if (!(low & 0x80) && (high & 0x900) == 0x900)
            assign_sources(sources, base, sources->of[base] | constant(high));
        if (is_load) forget(sources, 1u << loaded);
    } else {  // with registers alone; a long product has two results
        forget(sources, 1u << result | (low >= 0xfb80 ? 1u << loaded : 0));
    }
}

void follow_sources(const Core *core, Sources *sources, uint32_t pc, uint32_t instruction) {
    const uint32_t low = instruction & 0xffff;
    if (low >= 0xe800) follow_wide(core, sources, pc, low, instruction >> 16);
    else follow_narrow(core, sources, pc, low);
    if ((low & 0xff00) == 0xbf00 && low & 15) sources->conditional = 4 - (uint32_t)__builtin_ctz(low);  // IT
    else if (sources->conditional) sources->conditional--;
}
