// The hook on each instruction, which is there only while it is needed, and interrupts inside a block.
//
// An interrupt is placed by holding the processor still before one instruction of thread code, until the next
// byte or tick is due. Bytes keep the line's pace, and masks and priorities apply as ever.
#include <string.h>

#include "internal.h"

enum { LONGEST_STALL = 50 };  // the part of a second that is waited for a timer
enum { READ = 1, WRITTEN = 2 };

uint32_t fetch(Core *core, uint32_t address) {
    const Region *region = core->watch.code;
    if (!region || address < region->start || address > region->last - 3) {
        region = find_region(core, address);
        if (!region || !region->bytes || address > region->last - 3) return stored(core, address, 2);
        core->watch.code = region;
    }
    uint32_t instruction;
    memcpy(&instruction, region->bytes + (address - region->start), sizeof instruction);
    return instruction;
}

// Besides accesses of memory, these are what an interrupt may come before or after: a mask, or a sleep.
static bool masks_or_sleeps(const Core *core, uint32_t instruction) {
    const uint32_t low = instruction & 0xffff;
    if (core->setup.riscv) return (low & 0x7f) == 0x73;
    return (low & 0xffe0) == 0xf380 || (low & 0xffe0) == 0xb660 || low == 0xbf20 || low == 0xbf30;
}

static uint8_t *handler_uses(Core *core, uint32_t address) {
    return &core->watch.handler_uses[address / 4 % sizeof core->watch.handler_uses];
}

// Whether a handler has used that word too, and one of the two has written it.
static bool is_shared(Core *core, Access access) {
    return access.address &&
           *handler_uses(core, access.address) & (access.is_store ? READ | WRITTEN : WRITTEN);
}

// After a stall, finds the handler's access to what the interrupted code was using. A write says the most.
static void follow_handler(Core *core, uint32_t pc) {
    Preemption *preemption = &core->state.preemption;
    const Access access = access_of(core, fetch(core, pc));
    if (!access.address) return;
    *handler_uses(core, access.address) |= access.is_store ? WRITTEN : READ;
    for (uint32_t which = 0; preemption->following && which < 2; which++) {
        const Access other = preemption->around[which];
        const uint32_t rank = 1 + which + 2 * access.is_store;
        if (other.address != access.address || !(access.is_store || other.is_store)) continue;
        if (rank <= preemption->rank) continue;
        preemption->rank = rank;
        core->state.status.shared_address = access.address;
        core->state.status.shared_by = pc;
    }
}

// When the interrupt is due that could be placed here, or 0. A tick is placed only once the request is in.
// Nothing is placed while the UART holds a byte, which the next one would overrun.
static uint64_t next_interrupt(const Core *core) {
    const Devices *devices = &core->state.devices;
    if (devices->riscv.counter_read || receiver_holds_a_byte(core)) return 0;
    if (line_is_busy(core)) return devices->next_byte_at;
    const uint64_t tick = next_timer_event(core);
    return tick <= now(core) + core->state.status.hertz / LONGEST_STALL ? tick : 0;
}

static void stall(void *engine, Core *core, uint32_t pc) {
    State *state = &core->state;
    const uint64_t due = next_interrupt(core);
    state->preemption.armed = false;
    if (!due) return;
    state->status.stall = (uint32_t)(due - earlier(due, now(core)));
    skip_excused(core, state->status.stall);
    state->preemption.stalled = state->preemption.following = true;
    state->preemption.split_at = state->status.stalled_at = pc;
    core->paused = true;
    core->setup.unicorn.emu_stop(engine);
}

// Unicorn cannot stop inside an IT block, so the IT instruction stands for the whole of it.
static bool is_in_it_block(Core *core, uint32_t pc, uint32_t instruction) {
    Preemption *preemption = &core->state.preemption;
    if (pc > preemption->it_start && pc < preemption->it_end) return true;
    if (!core->setup.riscv && (instruction & 0xff00) == 0xbf00 && instruction & 15) {
        preemption->it_start = pc;
        preemption->it_end = pc + 2;
        for (int left = 4 - __builtin_ctz(instruction); left; left--)
            preemption->it_end += (fetch(core, preemption->it_end) & 0xffff) >= 0xe800 ? 4 : 2;
    }
    return false;
}

static void follow_thread(void *engine, Core *core, uint32_t pc) {
    Preemption *preemption = &core->state.preemption;
    const uint32_t received = (uint32_t)core->state.status.received, instruction = fetch(core, pc);
    const Access access = access_of(core, instruction);
    Access *around = preemption->around;
    if (access.address) around[0] = around[1], around[1] = access;
    if (is_in_it_block(core, pc, instruction)) return;
    if (preemption->counted_from != received) preemption->counted_from = received, preemption->count = 0;
    const uint32_t count = preemption->count++;
    if (preemption->armed && received == preemption->received && count == preemption->instructions) {
        stall(engine, core, pc);
    } else if (core->controls.watch & WATCH_PREEMPTION_POINTS &&
               core->controls.preemption_point_count < MAX_PREEMPTION_POINTS &&
               (access.address || masks_or_sleeps(core, instruction) || pc == preemption->it_start) &&
               next_interrupt(core)) {
        const bool shared = is_shared(core, around[0]) || is_shared(core, around[1]);
        core->watch.preemption_points[core->controls.preemption_point_count++] =
            (PreemptionPoint){pc, received, count, !line_is_busy(core), shared};
    }
}

void core_on_instruction(void *engine, uint64_t address, uint32_t size, Core *core) {
    (void)size;
    Preemption *preemption = &core->state.preemption;
    const uint32_t pc = (uint32_t)address, watch = core->controls.watch;
    const Checks *checks = &core->checks;
    if (core->paused) return;
    if (checks->everywhere || checks->may_be_listed[pc / 2 % sizeof checks->may_be_listed])
        check_instruction(core, pc);
    if (core->coverage != &core->kept) return;
    if (core->watch.compares && (watch & WATCH_COMPARISONS || pc == core->watch.goal.pc))
        note_comparison(core, pc);
    if (!(watch & WATCH_PREEMPTION_POINTS || preemption->armed || preemption->following)) return;
    if (core->state.status.depth) follow_handler(core, pc);
    else if (preemption->following) preemption->following = preemption->stalled;
    else follow_thread(engine, core, pc);
}

// Once, `instructions` of thread code after the firmware has read `bytes` more.
void core_preempt(Core *core, uint32_t bytes, uint32_t instructions) {
    const uint32_t received = (uint32_t)core->state.status.received;
    core->state.preemption = (Preemption){
        .armed = true, .received = received + bytes, .instructions = instructions, .counted_from = received};
    core->state.status.preempted = (ActiveException){0};
    core->state.status.shared_address = 0;
}

const Comparison *core_comparisons(Core *core) {
    return core->watch.comparisons;
}

const PreemptionPoint *core_preemption_points(Core *core) {
    return core->watch.preemption_points;
}
