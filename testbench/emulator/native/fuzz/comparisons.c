// Logs what the firmware compares, so that the fuzzer can put the other side into its input.
//
// A compiler compares by subtracting, by adding a negated constant and by exclusive or, as well as with its
// compare instructions, so all of these count. Most prove to have nothing to do with the input.
#include <string.h>

#include "internal.h"

// The records that one site may make in one step. The first is enough for a table of commands.
enum { BRANCH_RECORDS = 64, ARITHMETIC_RECORDS = 8, LONGEST_STREAK = 64 };

static uint32_t mix(uint32_t hash, uint32_t value) {
    hash = (hash ^ value) * 0x9e3779b1u;
    return hash ^ hash >> 15;
}

void start_comparisons(Core *core) {
    Watch *watch = &core->watch;
    watch->era++;  // which voids every site, without a pass over them
    if (core->controls.watch & WATCH_COMPARISONS) memset(watch->logged, 0, sizeof watch->logged);
}

// A loop that counts up to a limit would offer every number on its way.
static bool is_counting(Site *site, uint32_t left, uint32_t right) {
    const uint32_t stride = left - right - site->difference;
    const bool counting = stride && stride == site->stride;
    site->difference = left - right;
    site->stride = stride;
    return counting;
}

// Two addresses in one memory are the ends of a buffer. Small ones cannot be told from numbers.
static bool are_pointers(const Core *core, uint32_t left, uint32_t right) {
    if (!(left >> 16) || left == right) return false;
    const Region *region = find_region(core, left);
    return region && !region->registers && right >= region->start && right <= region->last;
}

// memcmp and strcmp are leaves, so the link register tells their uses apart. Other functions keep data in it.
static uint32_t caller_of(Core *core) {
    const uint32_t link = get_register(core, core->setup.riscv ? RISCV_X0 + 1 : ARM_LR);
    if (link < 8 || !is_in_code(core, link)) return 0;
    return core->setup.riscv || (link & 1 && (fetch(core, link - 5) & 0xd000f800) == 0xd000f000) ? link
                                                                                                 : 0;  // BL
}

static void note(Core *core, uint32_t pc, uint32_t kind, uint32_t left, uint32_t right) {
    Watch *watch = &core->watch;
    const Goal *goal = &watch->goal;
    const bool logging = core->controls.watch & WATCH_COMPARISONS;
    if (!logging && pc != goal->pc) return;
    const uint32_t caller = caller_of(core), place = mix(pc, caller);
    Site *site = &watch->sites[place % SITE_SLOTS];
    if (site->era != watch->era || site->place != place) *site = (Site){.era = watch->era, .place = place};

    const Comparison found = {pc, caller, site->history, left, right, (uint16_t)kind, site->streak};
    const bool goes_on = left == right && site->streak < LONGEST_STREAK;
    site->history = goes_on ? mix(site->history + 1, left) : 0;
    site->streak = goes_on ? site->streak + 1 : 0;
    if (!logging) {
        const bool is_goal = caller == goal->caller && found.history == goal->history;
        watch->reached |= is_goal && left == right && (left == goal->value || kind == COMPARE_SUM);
        return;
    }
    if (is_counting(site, left, right) && left != right && !found.streak) return;
    if (!(kind & COMPARE_CONSTANT) && are_pointers(core, left, right)) return;
    const uint32_t bit = mix(mix(mix(place, found.history), left), right) % (8 * sizeof watch->logged);
    if (watch->logged[bit / 8] >> bit % 8 & 1 || core->controls.comparison_count == MAX_COMPARISONS) return;
    const bool is_arithmetic = kind & (COMPARE_DIFFERENCE | COMPARE_SUM);
    if (!found.streak && site->records++ >= (is_arithmetic ? ARITHMETIC_RECORDS : BRANCH_RECORDS)) return;
    watch->logged[bit / 8] |= (uint8_t)(1 << bit % 8);
    watch->comparisons[core->controls.comparison_count++] = found;
}

// Sums of small numbers, and those with a pointer, are no comparisons.
static void note_sum(Core *core, uint32_t pc, uint32_t left, uint32_t right) {
    if ((left | right) >> 16 && !find_region(core, left) && !find_region(core, right))
        note(core, pc, COMPARE_SUM, left, -right);
}

static uint32_t reg(const Core *core, uint32_t number) {
    return get_register(core, register_id(core, number));
}

static uint32_t rotate_right(uint32_t value, uint32_t bits) {
    return value >> bits | value << (-bits & 31);
}

// ThumbExpandImm of the architecture's manual.
static uint32_t expand_immediate(uint32_t bits) {
    static const uint32_t repeats[] = {1, 0x00010001, 0x01000100, 0x01010101};
    return bits < 0x400 ? (bits & 0xff) * repeats[bits >> 8] : rotate_right(0x80 | (bits & 0x7f), bits >> 7);
}

static uint32_t shifted(uint32_t value, uint32_t type, uint32_t bits) {
    if (!bits) return value;
    if (type == 3) return rotate_right(value, bits);
    return type == 0 ? value << bits : type == 1 ? value >> bits : (uint32_t)((int32_t)value >> bits);
}

// By the condition that follows within a few instructions. A switch checks its table's range without a sign.
static uint32_t thumb_kind(Core *core, uint32_t next) {
    for (int ahead = 0; ahead < 3; ahead++) {
        const uint32_t instruction = fetch(core, next), low = instruction & 0xffff;
        const bool is_wide_branch = (instruction & 0xd000f800) == 0x8000f000;
        const bool is_it = (low & 0xff00) == 0xbf00 && low & 15;
        if ((low & 0xf000) == 0xd000 || is_wide_branch || is_it) {
            const uint32_t condition = low >> (is_it ? 4 : is_wide_branch ? 6 : 8) & 14;
            return condition == 2 || condition == 8 ? COMPARE_RANGE : COMPARE_VALUES;  // CS, CC, HI or LS
        }
        next += low >= 0xe800 ? 4 : 2;
    }
    return COMPARE_VALUES;
}

static void wide_thumb(Core *core, uint32_t pc, uint32_t low, uint32_t high) {
    enum { EOR = 4, ADD = 8, SBC = 11, SUB = 13, RSB = 14 };
    const uint32_t first = low & 15, operation = low >> 5 & 15;
    const uint32_t bits = (low & 0x400) << 1 | (high >> 4 & 0x700) | (high & 0xff);
    const bool is_immediate = (low & 0xfa00) == 0xf000 && !(high & 0x8000);
    if (first == 13 || first == 15) return;
    if ((low & 0xfbf0) == 0xf2a0 && !(high & 0x8000)) {  // SUBW
        note(core, pc, COMPARE_DIFFERENCE | COMPARE_CONSTANT, reg(core, first), bits);
        return;
    }
    if (!is_immediate && (low & 0xfe00) != 0xea00) return;
    if (!(1 << operation & (1 << EOR | 1 << ADD | 1 << SBC | 1 << SUB | 1 << RSB))) return;
    const uint32_t left = reg(core, first), constant = is_immediate ? COMPARE_CONSTANT : 0;
    const uint32_t right =
        is_immediate ? expand_immediate(bits)
                     : shifted(reg(core, high & 15), high >> 4 & 3, (high >> 10 & 28) | (high >> 6 & 3));
    const bool only_flags = (high >> 8 & 15) == 15;  // CMP, CMN or TEQ
    if (only_flags)
        note(core, pc, thumb_kind(core, pc + 4) | constant, left, operation == ADD ? -right : right);
    else if (operation == ADD) note_sum(core, pc, left, right);
    else note(core, pc, COMPARE_DIFFERENCE | constant, left, right);
}

static void thumb(Core *core, uint32_t pc, uint32_t instruction) {
    const uint32_t low = instruction & 0xffff, a = low & 7, b = low >> 3 & 7, c = low >> 6 & 7;
    const uint32_t any_a = a | (low >> 4 & 8), any_b = low >> 3 & 15;
    if (low >= 0xe800) wide_thumb(core, pc, low, instruction >> 16);
    else if (low >= 0x4600) return;
    else if ((low & 0xf800) == 0x2800)  // CMP Rn, #imm8
        note(core, pc, thumb_kind(core, pc + 2) | COMPARE_CONSTANT, reg(core, low >> 8 & 7), low & 0xff);
    else if ((low & 0xffc0) == 0x4280) note(core, pc, thumb_kind(core, pc + 2), reg(core, a), reg(core, b));
    else if ((low & 0xffc0) == 0x42c0) note(core, pc, COMPARE_SUM, reg(core, a), -reg(core, b));  // CMN
    else if ((low & 0xff00) == 0x4500)
        note(core, pc, thumb_kind(core, pc + 2), reg(core, any_a), reg(core, any_b));
    else if ((low & 0xf800) == 0x3800)  // SUBS Rdn, #imm8
        note(core, pc, COMPARE_DIFFERENCE | COMPARE_CONSTANT, reg(core, low >> 8 & 7), low & 0xff);
    else if ((low & 0xfe00) == 0x1e00) note(core, pc, COMPARE_DIFFERENCE | COMPARE_CONSTANT, reg(core, b), c);
    else if ((low & 0xfe00) == 0x1a00) note(core, pc, COMPARE_DIFFERENCE, reg(core, b), reg(core, c));
    else if ((low & 0xffc0) == 0x4040 || (low & 0xffc0) == 0x4180)  // EORS or SBCS
        note(core, pc, COMPARE_DIFFERENCE, reg(core, a), reg(core, b));
    else if ((low & 0xfe00) == 0x1800) note_sum(core, pc, reg(core, b), reg(core, c));
    else if ((low & 0xff00) == 0x4400) note_sum(core, pc, reg(core, any_a), reg(core, any_b));
}

static void compressed_riscv(Core *core, uint32_t pc, uint32_t instruction) {
    const uint32_t target = instruction >> 7 & 31, source = instruction >> 2 & 31;
    if ((instruction & 0xf003) == 0x1001 && target != 2)  // C.ADDI of a negative number
        note(core, pc, COMPARE_DIFFERENCE | COMPARE_CONSTANT, reg(core, target), 32 - source);
    else if ((instruction & 0xfc43) == 0x8c01)  // C.SUB or C.XOR
        note(core, pc, COMPARE_DIFFERENCE, reg(core, 8 + target % 8), reg(core, 8 + source % 8));
    else if ((instruction & 0xf003) == 0x9002 && source)  // C.ADD
        note_sum(core, pc, reg(core, target), reg(core, source));
}

static void riscv(Core *core, uint32_t pc, uint32_t instruction) {
    enum { IMMEDIATE = 0x13, REGISTERS = 0x33, BRANCH = 0x63 };
    enum { ADD = 0, SLT = 2, SLTU = 3, XOR = 4, BLTU = 6 };
    const uint32_t opcode = instruction & 0x7f, function = instruction >> 12 & 7, variant = instruction >> 25;
    const uint32_t first = instruction >> 15 & 31, second = instruction >> 20 & 31;
    const int32_t immediate = (int32_t)instruction >> 20;
    const bool compares = function == SLT || function == SLTU || function == XOR;
    if (opcode == BRANCH) {
        note(core, pc, function >= BLTU ? COMPARE_RANGE : COMPARE_VALUES, reg(core, first),
             reg(core, second));
    } else if (opcode == IMMEDIATE && first && first != 2 &&
               (compares || (function == ADD && immediate < 0))) {
        const uint32_t right = (uint32_t)(compares ? immediate : -immediate);
        note(core, pc, COMPARE_DIFFERENCE | COMPARE_CONSTANT, reg(core, first), right);
    } else if (opcode == REGISTERS && (variant ? variant == 0x20 && function == ADD : compares)) {
        note(core, pc, COMPARE_DIFFERENCE, reg(core, first), reg(core, second));
    } else if (opcode == REGISTERS && !variant && function == ADD) {
        note_sum(core, pc, reg(core, first), reg(core, second));
    }
}

void note_comparison(Core *core, uint32_t pc) {
    const uint32_t instruction = fetch(core, pc);
    if (!core->setup.riscv) thumb(core, pc, instruction);
    else if ((instruction & 3) == 3) riscv(core, pc, instruction);
    else compressed_riscv(core, pc, instruction & 0xffff);
}
