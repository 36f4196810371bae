// The UsageFaults that Unicorn does not raise: "Armv7-M Architecture Reference Manual", DDI 0403, sections
// A3.2 (alignment), B1.5.14 (faults) and B3.2.20 (CPACR). An FPU that is open to privileged code alone counts
// as open to all.
//
// `check_instruction` alone decides on a fault, with the registers as they are just before the instruction. A
// hook on every instruction is too slow, and Unicorn walks through all hooks on single addresses whenever it
// meets one. So an instruction gets its hook only once the block hook finds that it may fault:
//
//   LDRD, STRD, LDM, STM and the FPU's kin   its address may be unaligned, as far as alignment.c can tell
//   a division                               CCR.DIV_0_TRP is set
//   an instruction of the FPU                the FPU is off
//
// With CCR.UNALIGN_TRP nearly any access may fault, and then all instructions are hooked. Hooks are no part
// of a snapshot. They stay, and change only the speed.
#include "internal.h"

// Unicorn's numbers.
enum { HOOK_CODE = 4, FLUSH_CODE = 1 << 30 | 10 };

static bool is_division(uint32_t instruction) {
    return (instruction & 0x00f0ffd0) == 0x00f0fb90;
}

static bool uses_fpu(uint32_t instruction) {
    const bool is_lazy_save = (instruction & 0xffe0) == 0xec20;  // VLSTM and VLLDM need no FPU
    return (instruction & 0x0e00ec00) == 0x0a00ec00 && (instruction & 0x300) != 0x300 && !is_lazy_save;
}

// A function that a test has replaced may be the one that would have switched it on.
static bool fpu_is_off(const Core *core) {
    const SystemControl *control = &core->state.devices.system_control;
    return has_fpu(core) && !(control->cpacr & CPACR_FPU_PRIVILEGED) &&
           (control->has_set_cpacr || !core->checks.has_replaced_code);
}

void check_instruction(Core *core, uint32_t pc) {
    const uint32_t instruction = fetch(core, pc), ccr = core->state.devices.system_control.ccr;
    if (uses_fpu(instruction) && fpu_is_off(core)) {
        trap(core, TRAP_FPU_OFF, 0);
    } else if (is_division(instruction)) {
        const uint32_t divisor = get_register(core, register_id(core, instruction >> 16 & 15));
        if (!(ccr & CCR_DIV_0_TRP) || divisor) return;
        trap(core, TRAP_DIVISION, 0);
    } else {
        const Operand operand = thumb_operand(instruction);
        if (operand.size < 2 || !(operand.must_align || ccr & CCR_UNALIGN_TRP)) return;
        const uint32_t address = operand_address(core, operand);
        if (address % operand.size == 0) return;
        trap(core, TRAP_UNALIGNED, address);
    }
    core->setup.unicorn.emu_stop(core->setup.engine);
}

static void on_checked_instruction(void *engine, uint64_t address, uint32_t size, Core *core) {
    (void)engine, (void)size;
    if (!core->paused) check_instruction(core, (uint32_t)address);
}

static void add_check(Core *core, uint32_t pc) {
    Checks *checks = &core->checks;
    for (uint32_t index = 0; index < checks->count; index++)
        if (checks->addresses[index] == pc) return;
    if (checks->count == MAX_CHECKS) return;  // then every instruction is checked
    checks->addresses[checks->count++] = pc;
    checks->may_be_listed[pc / 2 % sizeof checks->may_be_listed] = true;
    checks->is_stale = true;
}

// Adds a check for each instruction of the `kinds`, and for each access whose address has one of the
// `suspects` among its sources. The block's flags and sources then stand for the instructions that are left.
static void scan(Core *core, Block *block, uint32_t kinds, uint32_t suspects) {
    Sources sources;
    uint32_t flags = 0, needed = 0;
    start_sources(&sources);
    for (uint32_t pc = block->address; pc - block->address < block->size;) {
        const uint32_t instruction = fetch(core, pc);
        const uint32_t kind = is_division(instruction) ? BLOCK_DIVIDES
                              : uses_fpu(instruction)  ? BLOCK_USES_FPU
                                                       : 0;
        if (kind & kinds) add_check(core, pc);
        else flags |= kind;

        const Operand operand = thumb_operand(instruction);
        if (operand.is_exclusive) core->checks.has_exclusives = true;
        if (operand.must_align && has_main_extension(core)) {  // on Armv6-M, Unicorn checks every access
            if (sources.of[operand.base] & suspects) add_check(core, pc);
            else needed |= sources.of[operand.base];
            assign_sources(&sources, operand.base, 0);  // or it would not have come past
        }
        follow_sources(core, &sources, pc, instruction);
        pc += (instruction & 0xffff) >= 0xe800 ? 4 : 2;
    }
    *sources_of(core->coverage, block) = (uint16_t)needed;
    block->flags = (block->flags & ~BLOCK_CHECKS) | flags | (needed ? BLOCK_NEEDS_ALIGNMENT : 0);
}

void describe_checks(Core *core, Block *block) {
    scan(core, block, 0, 0);
}

// Before a block that has one of `Core.checked_blocks`. False if it needs new hooks before it may run.
bool prepare_block(Core *core, Block *block) {
    const uint32_t needed = *sources_of(core->coverage, block);
    const uint32_t kinds = block->flags & core->checked_blocks & (BLOCK_DIVIDES | BLOCK_USES_FPU);
    uint32_t suspects = needed & SOURCE_UNKNOWN;
    for (uint32_t rest = needed & ~(uint32_t)SOURCE_UNKNOWN; rest; rest &= rest - 1) {
        const uint32_t number = (uint32_t)__builtin_ctz(rest);
        if (get_register(core, register_id(core, number)) % 4) suspects |= 1u << number;
    }
    if (!kinds && !suspects) return true;
    scan(core, block, kinds, suspects);
    return !core->checks.is_stale;
}

// At once after a write to CCR or CPACR, since the block hook looks at these flags before its slow path.
void choose_checked_blocks(Core *core) {
    const bool traps_division = core->state.devices.system_control.ccr & CCR_DIV_0_TRP;
    core->checked_blocks = BLOCK_NEEDS_ALIGNMENT | (traps_division ? BLOCK_DIVIDES : 0) |
                           (fpu_is_off(core) ? BLOCK_USES_FPU : 0);
}

// Takes note of the system registers, after a write or a restore. False if Unicorn must be stopped for that.
bool follow_settings(Core *core) {
    Checks *checks = &core->checks;
    const uint32_t ccr = core->state.devices.system_control.ccr;
    checks->settings_changed = false;
    if (core->setup.riscv) return true;
    choose_checked_blocks(core);
    const bool traps_any_access = ccr & CCR_UNALIGN_TRP && has_main_extension(core);
    if (!checks->everywhere && (traps_any_access || checks->count == MAX_CHECKS))
        checks->everywhere = checks->is_stale = true;
    if (core->state.devices.mpu.control & MPU_ENABLE) review_pages(core);
    return !checks->is_stale && !core->guards.must_flush;
}

static size_t add_hook(Core *core, void *callback, uint64_t first, uint64_t last) {
    size_t hook = 0;
    if (core->setup.unicorn.hook_add(core->setup.engine, &hook, HOOK_CODE, callback, core, first, last))
        leave(core, EXIT_NO_MEMORY);
    return hook;
}

// The hook on all instructions takes the place of the others, as Unicorn is quickest with just one.
static void update_hooks(Core *core) {
    Checks *checks = &core->checks;
    const Setup *setup = &core->setup;
    const bool hooks_all = checks->everywhere || checks->is_watched;
    checks->is_stale = false;
    if (hooks_all != (checks->hook_on_all != 0)) {
        while (checks->hooked) setup->unicorn.hook_del(setup->engine, checks->hooks[--checks->hooked]);
        if (!hooks_all) setup->unicorn.hook_del(setup->engine, checks->hook_on_all);
        checks->hook_on_all = hooks_all ? add_hook(core, (void *)core_on_instruction, 1, 0) : 0;
        setup->unicorn.ctl(setup->engine, FLUSH_CODE);
    }
    for (; !hooks_all && checks->hooked < checks->count; checks->hooked++) {
        const uint32_t pc = checks->addresses[checks->hooked];
        checks->hooks[checks->hooked] = add_hook(core, (void *)on_checked_instruction, pc, pc);
        forget_code(core, pc, 2);
    }
}

// Before each start of Unicorn.
void update_checks(Core *core) {
    if (follow_settings(core)) return;
    if (core->checks.is_stale) update_hooks(core);
    if (core->guards.must_flush) flush_pages(core);
}

// Whether `core_on_instruction` is wanted for the fuzzer. At each change, all code is translated again.
void core_hook_instructions(Core *core, bool on) {
    core->checks.is_watched = on;
    update_hooks(core);
}
