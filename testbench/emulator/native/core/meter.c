// Measures the deepest stack and the longest time of a request. It only looks: nothing here may change a run.
//
// Stack. stack_effects.c knows how far each block takes the stack pointer down, so that register is read only
// before a block that does, and after one whose effect is not in its code. No RTOS is known here. After an
// exception, or an instruction that replaces the stack pointer, the stack in use is the one that has held
// this address before. If none has, a task is starting, and this is the top of its stack.
//
// Time. It runs from the last byte that the firmware has taken to the last that it has sent, less the time of
// those on the wire. The call chain is sampled at ever longer intervals in each gap between two bytes, and
// the last sample of the longest gap is kept, so that it comes from the later part of that gap.
#include <string.h>

#include "internal.h"

enum { FIRST_SAMPLE = 16, NANOSECONDS = 1000000000 };
enum { LARGEST_CONTEXT = 128 };  // bytes that a scheduler saves below an exception's frame, with the FPU's

static uint32_t stack_pointer(const Core *core) {
    return get_register(core, core->setup.riscv ? RISCV_X0 + 2 : ARM_SP);
}

static bool is_measuring(const Core *core) {
    return core->meter->is_on && core->coverage == &core->kept;  // experiments are undone
}

// Of those that have held the address, the one with the nearest top: an overflow may have run over others.
static uint32_t stack_at(const Stacks *stacks, uint32_t address) {
    uint32_t best = NO_STACK;
    for (uint32_t index = 0; index < stacks->count; index++) {
        const Stack *stack = &stacks->known[index];
        if (stack->lowest <= address && address <= stack->top &&
            (best == NO_STACK || stack->top < stacks->known[best].top))
            best = index;
    }
    return best;
}

static void identify_stack(Core *core, uint32_t sp) {
    Stacks *stacks = &core->state.stacks;
    stacks->may_have_switched = false;
    stacks->current = stack_at(stacks, sp);
    if (stacks->current != NO_STACK || stacks->count == MAX_STACKS || !sp) return;  // RV32 starts with none
    uint32_t task = 0;
    if (core->meter->task_variable) read_memory(core, core->meter->task_variable, &task, sizeof task);
    stacks->current = stacks->count++;
    stacks->known[stacks->current] = (Stack){sp, sp, task};
}

static void copy_window(Core *core, Window *window, uint32_t sp) {
    const Stacks *stacks = &core->state.stacks;
    const uint32_t index = stack_at(stacks, sp);
    window->start = sp;
    window->size = index == NO_STACK ? 0 : (uint32_t)earlier(stacks->known[index].top - sp, WINDOW_SIZE);
    if (window->size && !read_memory(core, sp, window->bytes, window->size)) window->size = 0;
}

static void take_moment(Core *core, Moment *moment, uint32_t pc) {
    const Status *status = &core->state.status;
    const uint32_t last = register_count(core) - 1;
    for (uint32_t number = 0; number < last; number++)
        moment->registers[number] = get_register(core, register_id(core, number));
    moment->registers[last] = pc;
    moment->is_taken = true;
    moment->depth = status->depth;
    memcpy(moment->active, status->active, status->depth * sizeof *status->active);
    copy_window(core, &moment->windows[0], stack_pointer(core));
    copy_window(core, &moment->windows[1], status->depth ? status->active[0].sp : 0);
}

static void copy_moment(Moment *to, const Moment *from) {
    memcpy(to, from, offsetof(Moment, windows));
    for (int index = 0; index < 2; index++)
        memcpy(&to->windows[index], &from->windows[index],
               offsetof(Window, bytes) + from->windows[index].size);
}

// The stack of that index is in use down to `lowest`, by the code at `pc`.
static void note_depth(Core *core, uint32_t index, uint32_t lowest, uint32_t pc) {
    Meter *meter = core->meter;
    if (index == NO_STACK) {
        meter->has_too_many |= core->state.stacks.count == MAX_STACKS;
        return;
    }
    Stack *stack = &core->state.stacks.known[index];
    if (lowest < stack->lowest) stack->lowest = lowest;
    const uint32_t depth = stack->top - lowest;
    if (depth <= meter->depths[index] || !is_measuring(core)) return;
    meter->depths[index] = depth;
    if (stack->top == meter->thresholds.tops[index] && depth <= meter->thresholds.depths[index]) return;
    meter->deeper |= 1u << index;
    meter->stacks[index] = *stack;
    take_moment(core, &meter->deepest[index], pc);
}

// Before a block that has one of `Core.metered_blocks`, and before any from `Core.meter_at` on.
void meter_block(Core *core, const Block *block) {
    Meter *meter = core->meter;
    Stacks *stacks = &core->state.stacks;
    if (!core->metered_blocks) {
        core->meter_at = NEVER;
        return;
    }
    uint32_t sp = stack_pointer(core);
    // The one exception to only looking, since nothing else reads this register after it is replaced. A
    // Cortex-M ignores its lowest two bits, and Unicorn keeps them. Many linker scripts end the stack in
    // 0xfff.
    if (sp & 3 && !core->setup.riscv) set_register(core, ARM_SP, sp &= ~3u);
    if (stacks->may_have_switched) identify_stack(core, sp);
    // A task that starts from a prepared frame is first seen before it has popped that.
    if (stacks->current != NO_STACK && sp > stacks->known[stacks->current].top)
        stacks->known[stacks->current].top = sp;
    note_depth(core, stacks->current, sp - (uint32_t)earlier(sp, 4u * block->dip), block->address);
    if (now(core) >= meter->sample_at && is_measuring(core)) {
        take_moment(core, &meter->sample, block->address);
        meter->sample_at = now(core) + (now(core) - meter->transfer_at) / 2;
    }
    stacks->may_have_switched = block->flags & BLOCK_SWITCHES_STACK;
    core->meter_at = block->flags & BLOCK_LOSES_STACK ? 0 : is_measuring(core) ? meter->sample_at : NEVER;
}

// After a reset, and after a Cortex-M has entered or left a handler.
void meter_switch(Core *core) {
    core->state.stacks.may_have_switched = true;
    core->meter_at = 0;
}

// A Cortex-M has pushed a frame at `address`. Its stack pointer is still `sp`.
void meter_frame(Core *core, uint32_t sp, uint32_t address) {
    Stacks *stacks = &core->state.stacks;
    if (!core->metered_blocks) return;
    if (stacks->may_have_switched) identify_stack(core, sp);
    if (stacks->current == NO_STACK || sp > stacks->known[stacks->current].top) return;
    note_depth(core, stacks->current, address, program_counter(core));
}

// Most schedulers save a task's other registers on its stack, through a register that is not the stack
// pointer. So they are noted as PendSV begins, and looked for below the task's frame as it ends.
void meter_enter_pendsv(Core *core) {
    Stacks *stacks = &core->state.stacks;
    if (!core->metered_blocks) return;
    stacks->saved_below = get_register(core, ARM_PSP);
    for (int index = 0; index < 8; index++) stacks->saved[index] = get_register(core, ARM_R0 + 4 + index);
}

// How far from the end of `below` the nearest copy of so many `words` starts; 0 if there is none.
static uint32_t distance_to(const uint8_t *below, const uint32_t *words, uint32_t count) {
    for (uint32_t distance = 4 * count; distance <= LARGEST_CONTEXT; distance += 4)
        if (!memcmp(below + LARGEST_CONTEXT - distance, words, 4 * count)) return distance;
    return 0;
}

void meter_leave_pendsv(Core *core) {
    Stacks *stacks = &core->state.stacks;
    const uint32_t frame = stacks->saved_below, *saved = stacks->saved;
    uint8_t below[LARGEST_CONTEXT];
    stacks->saved_below = 0;
    if (!frame || !read_memory(core, frame - LARGEST_CONTEXT, below, sizeof below)) return;
    uint32_t size = distance_to(below, saved, 8);
    if (!size) {  // Armv6-M stores them four at a time, in either order
        const uint32_t low = distance_to(below, saved, 4), high = distance_to(below, saved + 4, 4);
        size = low && high ? (uint32_t)later(low, high) : 0;
    }
    if (size) note_depth(core, stack_at(stacks, frame), frame - size, core->state.status.block);
}

void meter_transfer(Core *core, bool sent) {
    Meter *meter = core->meter;
    if (!is_measuring(core) || !meter->is_timing || (sent && !meter->has_received)) return;
    if (sent) {
        // A byte that leaves at an event has taken its time on the wire.
        const uint64_t wire =
            core->is_running_events && !line_is_usb(core) ? core->state.status.byte_cycles : 0;
        const uint64_t gap = now(core) - earlier(now(core), meter->transfer_at + wire);
        meter->elapsed += gap;
        meter->longest = later(meter->longest, later(meter->elapsed, 1));  // 0 would mean no reply
        if (gap > meter->longest_gap && meter->sample.is_taken) {
            meter->longest_gap = gap;
            copy_moment(&meter->slowest, &meter->sample);
        }
    } else {
        meter->has_received = true;
        meter->elapsed = 0;
    }
    // The gaps within a request or a reply are many, and are not worth a sample each.
    const bool more_will_come = core->state.status.input_position + 1 < core->controls.input_size;
    const uint64_t usual_gap = sent || more_will_come ? 2ull * core->state.status.byte_cycles : FIRST_SAMPLE;
    meter->transfer_at = now(core);
    meter->sample.is_taken = false;
    meter->sample_at = now(core) + later(usual_gap, meter->longest_gap / 2);
    if (core->meter_at) core->meter_at = meter->sample_at;
}

Meter *core_meter(Core *core) {
    return core->meter;
}

void core_start_meter(Core *core, const Thresholds *thresholds) {
    Meter *meter = core->meter;
    meter->thresholds = *thresholds;
    memset(meter->depths, 0, sizeof meter->depths);
    meter->elapsed = meter->longest = meter->longest_gap = meter->deeper = 0;
    meter->has_received = meter->has_too_many = false;
    meter->slowest.is_taken = meter->sample.is_taken = false;
    meter->is_on = meter->is_timing = true;
    meter->sample_at = NEVER;
    core->meter_at = 0;
}

void core_stop_timing(Core *core) {
    core->meter->is_timing = false;
    core->meter->sample_at = NEVER;
}

// Returns which thresholds have been passed.
uint32_t core_stop_meter(Core *core) {
    Meter *meter = core->meter;
    meter->is_on = false;
    meter->nanoseconds = scale(meter->longest, NANOSECONDS, core->state.status.hertz);
    return (meter->deeper ? FOUND_DEPTH : 0) |
           (meter->nanoseconds > meter->thresholds.nanoseconds ? FOUND_TIME : 0) |
           (meter->has_too_many ? FOUND_TOO_MANY_STACKS : 0);
}
