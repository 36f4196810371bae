// The run loop, and the block hook that keeps the clock.
//
// Everything that does not come from an instruction happens between two blocks: timers fire, bytes arrive
// and handlers are entered there. So a run depends on its input alone. The hook only decides and stops
// Unicorn; registers are changed outside it, since a write to the PC from a hook makes later faults
// imprecise.
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum {
    LOOK_AFTER_EXCEPTION = 16,
    LOOK_AFTER_START = 256
};  // instructions before a turn of a loop is looked for

Core *core_create(const Setup *setup) {
    Core *core = calloc(1, sizeof *core + setup->context_size + MODEL_STATES_SIZE);
    if (!core) return NULL;
    if (!(core->meter = calloc(1, sizeof *core->meter))) {
        free(core);
        return NULL;
    }
    core->metered_blocks = BLOCK_METERED;
    meter_switch(core);
    core->setup = *setup;
    core->idle_loop.context = (uint8_t *)(core + 1);
    core->idle_loop.model_states = core->idle_loop.context + setup->context_size;
    core->coverage = &core->kept;
    core->passed_breakpoint = core->watch.goal.pc = NOWHERE;
    set_frequency(core, setup->hertz);
    return core;
}

void core_destroy(Core *core) {
    free_memory(core);
    free(core->meter);
    free(core);
}

Status *core_status(Core *core) {
    return &core->state.status;
}

Controls *core_controls(Core *core) {
    return &core->controls;
}

const uint8_t *core_output(Core *core) {
    return core->output;
}

// The line keeps its bytes, and time goes on. The caller then gives the registers that nothing models their
// first values, and calls `core_start_peripherals`.
void core_reset(Core *core) {
    settle_flash(core);
    memset(&core->state.devices, 0, sizeof core->state.devices);
    core->state.status.depth = core->state.status.asleep = 0;
    core->state.devices.riscv.timer_at = NEVER;
    core->state.devices.riscv.timer = true;  // mtimecmp starts at 0
    core->state.devices.bite_at = NEVER;
    core->state.status.limit[0] = 0;
    core->state.stacks = (Stacks){0};
    meter_switch(core);
    nvic_reset(core);
    clear_registers(core);
    renew_polls(core);
}

void core_start_peripherals(Core *core, ResetCause cause) {
    reset_peripherals(core, cause);
}

void clock_set_hertz(Peripheral *self, uint32_t hertz) {
    Core *core = instance_of(self)->core;
    if (hertz != core->state.status.hertz) set_frequency(core, hertz);
    request_slow_path(core);
}

void set_interrupt_line(Core *core, uint32_t interrupt, bool asserted) {
    if (core->setup.riscv) plic_set_line(core, interrupt, asserted);
    else nvic_set_line(core, FIRST_INTERRUPT + interrupt, asserted);
}

void core_raise(Core *core, uint32_t interrupt) {
    if (core->setup.riscv) core->state.devices.riscv.pending |= 1ull << interrupt;
    else nvic_pend(core, FIRST_INTERRUPT + interrupt);
    request_slow_path(core);
}

bool core_is_enabled(Core *core, uint32_t interrupt) {
    const Devices *devices = &core->state.devices;
    if (core->setup.riscv) return interrupt < 64 && devices->riscv.enabled >> interrupt & 1;
    return devices->nvic.enabled.words[(FIRST_INTERRUPT + interrupt) / 64] >>
               (FIRST_INTERRUPT + interrupt) % 64 &
           1;
}

bool core_may_interrupt(Core *core, uint32_t interrupt) {
    if (core->setup.riscv) return riscv_may_interrupt(core, interrupt);
    return nvic_may_interrupt(core, FIRST_INTERRUPT + interrupt);
}

// Only the first counts: in an IT block, Unicorn goes on for a little.
void trap(Core *core, TrapKind kind, uint32_t address) {
    Status *status = &core->state.status;
    if (core->exit == EXIT_TRAP) return;
    status->trap = kind;
    status->trap_address = address;
    for (uint32_t number = 0; number < register_count(core); number++)
        status->trap_registers[number] = get_register(core, register_id(core, number));
    core->exit = EXIT_TRAP;
    request_slow_path(core);
}

// From an access, Unicorn is stopped at that very instruction, so that a report can name its line.
void leave_at_once(Core *core, Exit exit) {
    if (core->exit != EXIT_TRAP && core->exit != EXIT_NO_MEMORY) core->exit = exit;
    request_slow_path(core);
    if (!core->is_executing) return;
    core->paused = true;
    core->setup.unicorn.emu_stop(core->setup.engine);
}

void request_restart(Core *core, ResetCause cause, const Instance *by, uint64_t starved_for) {
    Status *status = &core->state.status;
    status->reset_cause = cause;
    status->reset_by = by ? by->index : 0;
    status->starved_for = starved_for;
    leave_at_once(core, EXIT_RESET);
}

uint64_t next_timer_event(const Core *core) {
    return earlier(earlier(systick_next_event(core), core->state.devices.riscv.timer_at), next_alarm(core));
}

uint64_t next_event(const Core *core) {
    return earlier(line_next_event(core), next_timer_event(core));
}

void run_events(Core *core) {
    core->is_running_events = true;
    follow_frequency(core);
    clint_advance(core);
    systick_advance(core);
    run_alarms(core);
    line_advance(core);
    core->is_running_events = false;
    core->event_at = next_event(core);
    if (now(core) >= core->state.devices.bite_at && !core->controls.frozen) bite(core);
}

// The next event, or a watchdog's bite. That one does not end idleness, as the firmware may yet put it off.
static uint64_t next_deadline(const Core *core) {
    return earlier(core->event_at, core->state.devices.bite_at);
}

// After an entry or a return. The edge to the next block is chance, and the code there may be an idle loop.
void note_exception(Core *core) {
    Status *status = &core->state.status;
    if (core->state.preemption.stalled && status->depth) {
        core->state.preemption.stalled = false;
        status->preempted = status->active[status->depth - 1];
    }
    if (!core->setup.riscv) meter_switch(core);
    core->state.edge = EDGES;
    restart_loop_search(core, status->depth ? LOOK_AFTER_START : LOOK_AFTER_EXCEPTION);
}

// The exception that would be taken now, or 0. A sleeping processor also wakes for one that is masked
// globally.
static uint32_t due(Core *core, bool awake) {
    core->masked = false;
    if (core->controls.frozen) return 0;
    return core->setup.riscv ? riscv_due(core, awake) : nvic_due(core, awake);
}

static void schedule(Core *core) {
    const Status *status = &core->state.status;
    core->slow_path_at = earlier(core->slice_end, next_look(core));
    const uint64_t deadline = next_deadline(core);
    if (!core->controls.frozen)
        core->slow_path_at = earlier(core->slow_path_at, deadline - earlier(deadline, status->skipped));
    core->watched = (core->watched & ~(uint32_t)BLOCK_UNMASKS) | (core->masked ? BLOCK_UNMASKS : 0);
}

// The slow path of the block hook. A block that may not run is entered again later.
static __attribute__((noinline)) bool may_run(Core *core, Block *block) {
    State *state = &core->state;
    const bool changed = !core->slow_path_at;
    if (state->devices.riscv.counter_read) riscv_replace_counter(core);
    if (core->exit || core->flash_change.is_pending) return false;
    if (core->checks.settings_changed && !follow_settings(core)) return false;
    if (changed || now(core) >= next_deadline(core)) {
        run_events(core);
        if (core->exit || due(core, true)) return false;
    }
    if (state->status.instructions >= core->slice_end) leave(core, EXIT_SLICE);
    else if (!core->controls.frozen) look_for_idleness(core, block);
    if (core->exit) return false;
    if (now(core) >= next_deadline(core) && !core->controls.frozen) {  // time has been skipped
        run_events(core);
        if (core->exit || due(core, true)) return false;
    }

    if (block->flags & BLOCK_BREAKPOINT) {
        if (core->passed_breakpoint != block->address || state->status.instructions != core->resumed_at) {
            core->passed_breakpoint = block->address;
            leave(core, EXIT_BREAKPOINT);
            return false;
        }
        core->passed_breakpoint = NOWHERE;
    }
    if (block->flags & BLOCK_NEW) {
        block->flags &= ~BLOCK_NEW;
        core->controls.blocks_reached += core->coverage == &core->kept;
    }
    schedule(core);
    if (block->flags & BLOCK_READS_COUNTER)
        state->devices.riscv.counter_read = stored(core, block->address + block->size - 4, 4);
    if (block->flags & BLOCK_RETURNS) {
        state->status.depth = 0;
        note_exception(core);
    }
    if (block->flags & core->watched & (BLOCK_UNMASKS | BLOCK_RETURNS | BLOCK_READS_COUNTER))
        request_slow_path(core);
    return true;
}

static void pause_before_block(void *engine, Core *core) {
    core->paused = true;
    core->setup.unicorn.emu_stop(engine);
}

static inline bool is_due_for_a_look(const Core *core, const Block *block) {
    return core->state.status.instructions >= core->slow_path_at ||
           block->address == core->idle_loop.anchor || block->flags & core->watched;
}

static inline bool is_metered(const Core *core, const Block *block) {
    return block->flags & core->metered_blocks || now(core) >= core->meter_at;
}

static inline void count_block(Core *core, Block *block, uint32_t address, uint32_t size) {
    State *state = &core->state;
    const uint32_t id = address * 0x9e3779b1u >> (32 - EDGE_BITS), edge = state->edge ^ id;
    state->status.instructions += block->instructions;
    block->count++;
    state->edge = id >> 1;  // so that A to B is another edge than B to A
    state->status.previous_block = state->status.block;
    state->status.previous_size = state->status.block_size;
    state->status.block = address;
    state->status.block_size = size;
    uint8_t *count = &core->coverage->edges[edge];
    *count += *count != UINT8_MAX;
}

// It is apart from the hook, which then calls nothing and need save no registers.
static __attribute__((noinline)) void enter_block(void *engine, uint32_t address, uint32_t size, Core *core) {
    Block *block = find_block(core, address, size);
    if (block->flags & core->checked_blocks && !prepare_block(core, block)) {
        pause_before_block(engine, core);
        return;
    }
    const bool is_looked_at = is_due_for_a_look(core, block);
    if (is_looked_at && !may_run(core, block)) {
        pause_before_block(engine, core);
        return;
    }
    if (is_metered(core, block)) meter_block(core, block);
    count_block(core, block, address, size);
    if (is_looked_at && block->flags & BLOCK_RETURNS) core->state.edge = EDGES;
}

void core_on_block(void *engine, uint64_t wide_address, uint32_t size, Core *core) {
    const uint32_t address = (uint32_t)wide_address;
    Block *block = &core->coverage->blocks[block_slot(address)];
    const bool is_plain = block->address == address && block->size == size &&
                          !(block->flags & core->checked_blocks) && !is_due_for_a_look(core, block) &&
                          !is_metered(core, block);
    if (is_plain) count_block(core, block, address, size);
    else enter_block(engine, address, size, core);
}

void core_on_exception(void *engine, uint32_t number, Core *core) {
    core->exception = (int)number;
    core->setup.unicorn.emu_stop(engine);
}

// Unicorn has one status for an illegal instruction, a lost Thumb bit, EBREAK, and a finished WFE or YIELD.
static void refused_instruction(Core *core) {
    const Status *status = &core->state.status;
    const uint32_t pc = program_counter(core);
    if (core->setup.riscv) trap(core, TRAP_BREAKPOINT, pc);
    else if (!(get_register(core, ARM_EPSR) & XPSR_THUMB)) trap(core, TRAP_JUMP, pc);
    else if (pc != status->block + status->block_size) trap(core, TRAP_ILLEGAL, pc);
}

// Firmware that polls its UART between two WFIs has set up no interrupt for it. It is woken all the same.
static bool may_sleep(Core *core) {
    if (core->controls.frozen) return false;
    if (line_is_busy(core)) return line_is_paced(core);
    return core->event_at != NEVER || core_uart_uses(core, UINT32_MAX) & (USES_INTERRUPT | USES_RX_DMA);
}

// Until the block hook, an exception or a WFI stops Unicorn.
static void execute(Core *core) {
    Status *status = &core->state.status;
    const uint32_t thumb = !core->setup.riscv;
    core->exception = -1;
    core->paused = core->trap_lacks_pc = false;
    core->controls.starts++;
    update_checks(core);
    schedule(core);
    core->is_executing = true;
    const int error =
        core->setup.unicorn.emu_start(core->setup.engine, program_counter(core) | thumb, 0, 0, 0);
    core->is_executing = false;
    if (core->flash_change.is_pending) settle_flash(core);

    if (core->exit == EXIT_TRAP) {
        const uint32_t pc = program_counter(core);
        if (core->trap_lacks_pc && pc - status->block < status->block_size)
            status->trap_registers[register_count(core) - 1] = pc;
    } else if (core->exception >= 0) {
        if (core->setup.riscv) riscv_exception(core, core->exception);
        else cortex_m_exception(core, core->exception);
    } else if (error) {
        if (core->exit != EXIT_NO_MEMORY) refused_instruction(core);
    } else if (!core->paused) {
        status->asleep = true;
    } else if (thumb && !(get_register(core, ARM_EPSR) & XPSR_THUMB)) {  // a restart would mend it
        trap(core, TRAP_JUMP, program_counter(core));
    }
}

Exit core_run(Core *core) {
    Status *status = &core->state.status;
    if (core->exit != EXIT_SLICE && core->exit != EXIT_BREAKPOINT) renew_polls(core);
    core->exit = EXIT_NONE;
    core->resumed_at = status->instructions;
    core->slice_end = status->instructions + core->controls.slice;
    core->watched = BLOCK_BREAKPOINT | BLOCK_FOREGROUND | BLOCK_NEW | BLOCK_RETURNS | BLOCK_READS_COUNTER;
    restart_loop_search(core, status->idleness == IDLE_LOOPING ? LOOK_AFTER_EXCEPTION : LOOK_AFTER_START);

    while (!core->exit) {
        run_events(core);
        if (core->exit) break;
        if (status->asleep) {
            if (due(core, false) || !may_sleep(core)) {
                status->asleep = false;
            } else {
                idle(core, IDLE_ASLEEP, true);
                continue;
            }
        }
        const uint32_t number = due(core, true);
        if (number && core->setup.riscv) riscv_enter(core, number, program_counter(core));
        else if (number) cortex_m_enter(core, number);
        if (number) {
            core->masked = true;  // others may be waiting
            core->event_at = next_event(core);
        }
        if (!core->exit) execute(core);
    }
    follow_frequency(core);
    core->controls.executed += status->instructions - core->resumed_at;
    return core->exit;
}
