// Proves that a loop changes nothing, so that running it until the next event would only let time pass.
//
// One block is the *anchor*. If the processor comes back to it with the same registers, and after another
// turn with the same memory and the same states of the models too, nothing but an event can end the loop.
#include <string.h>

#include "internal.h"

void restart_loop_search(Core *core, uint64_t interval) {
    core->idle_loop.anchor = NOWHERE;
    core->idle_loop.interval = interval;
    core->idle_loop.move_at = core->state.status.instructions + interval;
}

// The register that differed last time is tried first, which makes a working loop cost one read for a visit.
static bool registers_are_unchanged(Core *core) {
    LoopSearch *search = &core->idle_loop;
    const uint32_t count = register_count(core) - 1;
    for (uint32_t tried = 0; tried < count; tried++) {
        if (get_register(core, register_id(core, search->differing)) != search->registers[search->differing])
            return false;
        search->differing = search->differing + 1 < count ? search->differing + 1 : 0;
    }
    return true;
}

static bool waits_on_register(const Core *core, uint64_t since) {
    for (int slot = 0; slot < WAIT_SLOTS; slot++) {
        const Wait *wait = &core->state.devices.waits[slot];
        if (wait->reads && wait->read_at > since) return true;
    }
    return false;
}

// At each return to the anchor. Equal registers are the cheap test. Comparing memory takes another turn and
// far more time, so a loop that has passed once is trusted between the ticks of a timer.
static void visit_anchor(Core *core) {
    LoopSearch *search = &core->idle_loop;
    State *state = &core->state;
    if (!search->has_registers) {
        for (uint32_t number = 0; number + 1 < register_count(core); number++)
            search->registers[number] = get_register(core, register_id(core, number));
        search->has_registers = true;
        search->visited_at = state->status.instructions;
        search->polls = state->status.polls;
        return;
    }
    if (state->status.instructions == search->visited_at) return;  // Unicorn was stopped before this block
    if (!registers_are_unchanged(core)) {
        if (++search->visits > 4 + search->interval / 256) search->anchor = NOWHERE;
        return;
    }
    const uint32_t length = (uint32_t)(state->status.instructions - search->visited_at);
    const uint32_t slot = search->anchor / 2 % PROVEN_SLOTS;
    if (waits_on_register(core, search->visited_at)) {  // skipping time would run its timeout down
        search->anchor = NOWHERE;
        return;
    }
    if (core->event_at == NEVER || state->proven[slot].anchor != search->anchor ||
        state->proven[slot].length != length) {
        core->setup.unicorn.context_save(core->setup.engine, core->setup.context);
        if (!search->has_memory) {
            memcpy(search->context, core->setup.context, core->setup.context_size);
            memcpy(search->model_states, state->model_states, core->model_states_size);
            remember_memory(core);
            search->has_memory = true;
            search->visits = 0;
            search->visited_at = state->status.instructions;
            search->move_at = later(search->move_at, search->visited_at + length + 1);
            return;
        }
        if (memcmp(search->context, core->setup.context, core->setup.context_size) ||
            memcmp(search->model_states, state->model_states, core->model_states_size) ||
            !memory_is_unchanged(core)) {
            search->anchor = NOWHERE;
            return;
        }
        state->proven[slot].anchor = search->anchor;
        state->proven[slot].length = length;
    }
    state->polls_clock = false;
    const bool feeds_watchdog = state->devices.fed_at > search->visited_at;
    idle(core, state->status.polls != search->polls ? IDLE_POLLING : IDLE_LOOPING, !feeds_watchdog);
    // If the event is no interrupt, such as a byte that DMA moves, one more turn tells whether it has
    // mattered.
    search->has_memory = false;
    search->visits = 0;
    search->polls = state->status.polls;
    search->visited_at = state->status.instructions;
    search->move_at = search->visited_at + later(search->interval, length + 1);
}

// The anchor moves at ever longer intervals, which finds a loop of any length (Brent's algorithm).
void search_for_loop(Core *core, uint32_t address) {
    LoopSearch *search = &core->idle_loop;
    if (address == search->anchor) visit_anchor(core);
    if (core->state.status.instructions < search->move_at) return;
    restart_loop_search(core, 2 * search->interval);
    search->anchor = address;
    search->visits = 0;
    search->has_registers = search->has_memory = false;
}
