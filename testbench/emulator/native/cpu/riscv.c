// Machine-mode traps of one RV32 hart: "The RISC-V Instruction Set Manual, Volume II: Privileged
// Architecture", chapter 3. Unicorn does `mret` itself. It leaves out supervisor mode, PMP and the handlers
// of faults.
#include "internal.h"

#define INTERRUPT 0x80000000u
enum { SOFTWARE = 3, TIMER = 7, EXTERNAL = 11 };  // causes, and bits of mie
enum { USER_ECALL = 8, MACHINE_MODE = 3, VECTORED = 1 };
enum { MSTATUS_MIE = 1 << 3, MSTATUS_MPIE = 1 << 7, MSTATUS_MPP_SHIFT = 11 };

// The bits of mie that can take effect. Unicorn lets us at the CSRs only in machine mode.
static uint32_t unmasked(const Core *core, bool heed_global_mask) {
    const uint32_t mode = get_register(core, RISCV_PRIVILEGE);
    if (mode != MACHINE_MODE) set_register(core, RISCV_PRIVILEGE, MACHINE_MODE);
    const bool off =
        heed_global_mask && mode == MACHINE_MODE && !(get_register(core, RISCV_MSTATUS) & MSTATUS_MIE);
    const uint32_t bits = off ? 0 : get_register(core, RISCV_MIE);
    if (mode != MACHINE_MODE) set_register(core, RISCV_PRIVILEGE, mode);
    return bits;
}

uint32_t riscv_due(Core *core, bool heed_global_mask) {
    const RiscV *riscv = &core->state.devices.riscv;
    const uint32_t pending = (uint32_t)riscv->software << SOFTWARE | (uint32_t)riscv->timer << TIMER |
                             (uint32_t)(plic_best_source(riscv) != 0) << EXTERNAL;
    const uint32_t ready = pending ? pending & unmasked(core, heed_global_mask) : 0;
    core->masked = pending && !ready;
    if (!ready) return 0;
    return INTERRUPT | (ready >> EXTERNAL ? EXTERNAL : ready >> SOFTWARE & 1 ? SOFTWARE : TIMER);
}

bool riscv_may_interrupt(Core *core, uint32_t source) {
    const RiscV *riscv = &core->state.devices.riscv;
    return source < PLIC_SOURCES && (riscv->enabled & ~riscv->claimed) >> source & 1 &&
           riscv->priority[source] > riscv->threshold &&
           unmasked(core, !core->state.status.asleep) >> EXTERNAL & 1;
}

void riscv_enter(Core *core, uint32_t cause, uint32_t pc) {
    Status *status = &core->state.status;
    const uint32_t mode = get_register(core, RISCV_PRIVILEGE);
    if (mode != MACHINE_MODE) set_register(core, RISCV_PRIVILEGE, MACHINE_MODE);
    const uint32_t old = get_register(core, RISCV_MSTATUS), vector = get_register(core, RISCV_MTVEC);
    const uint32_t kept = old & ~(uint32_t)(MSTATUS_MIE | MSTATUS_MPIE | MACHINE_MODE << MSTATUS_MPP_SHIFT);
    const uint32_t handler =
        (vector & ~3u) + (cause & INTERRUPT && vector & VECTORED ? 4 * (cause & ~INTERRUPT) : 0);
    set_register(core, RISCV_MSTATUS,
                 kept | (old & MSTATUS_MIE ? MSTATUS_MPIE : 0) | mode << MSTATUS_MPP_SHIFT);
    set_register(core, RISCV_MEPC, pc);
    set_register(core, RISCV_MCAUSE, cause);
    set_register(core, RISCV_PC, handler);
    // Nesting is the firmware's business here, and a scheduler need not leave by mret, so only the last is
    // kept.
    status->active[0] = (ActiveException){cause,
                                          handler,
                                          pc,
                                          get_register(core, RISCV_X0 + 2),
                                          get_register(core, RISCV_X0 + 1),
                                          get_register(core, RISCV_X0 + 8)};
    status->depth = 1;
    status->exceptions++;
    note_exception(core);
}

// Unicorn has stepped over the instruction, and reports every ecall as one from user mode.
void riscv_exception(Core *core, int number) {
    const uint32_t pc = program_counter(core) - 4;
    if (number == USER_ECALL) {
        riscv_enter(core, USER_ECALL + get_register(core, RISCV_PRIVILEGE), pc);
    } else {
        set_register(core, RISCV_PC, pc);
        trap(core, TRAP_EXCEPTION, (uint32_t)number);
    }
}

// Unicorn answers a read of mcycle or minstret from the host's clock. Such a read ends its block, so the
// result can be replaced before anything has used it.
void riscv_replace_counter(Core *core) {
    const uint32_t instruction = core->state.devices.riscv.counter_read, csr = instruction >> 20;
    const uint64_t count = csr & 2 ? core->state.status.instructions : read_clock(core);
    const int destination = instruction >> 7 & 31;
    if (destination) set_register(core, RISCV_X0 + destination, half(count, csr & 0x80 ? 4 : 0));
    core->state.devices.riscv.counter_read = 0;
}
