// Tells when the firmware has nothing to do, and skips that time.
//
// There are four signs: it sleeps; it keeps polling an empty UART; it has run a turn of a loop, after which
// registers and memory are as they were; or it runs only code that Python has marked as its background work.
// To the firmware, skipped time looks like a stalled processor.
#include <string.h>

#include "internal.h"

// Polls of an empty UART that count as idleness. A main loop may need many turns to get to its reply. Once it
// has sent something there is no harm in pausing early, as the host will ask for more.
enum { IDLE_POLLS = 256, POLLS_IN_TRANSFER = 4 };
enum { LOOK_AFTER_TRANSFER = 1024 };  // instructions
enum { OUTPUT_PAUSE = 20000 };        // instructions after which output is handed over, idle or not
enum { FREE_CLOCK_READS = 8 };

void renew_polls(Core *core) {
    core->state.polls_left = IDLE_POLLS;
    core->state.polls_clock = false;
}

static bool input_is_arriving(const Core *core) {
    return core->state.devices.next_byte_at != 0;
}

void idle(Core *core, Idleness how, bool is_exact) {
    State *state = &core->state;
    const Controls *controls = &core->controls;
    state->status.idleness = how;
    state->busy_since = state->foreground_at = state->status.instructions;
    if (controls->output_size && !input_is_arriving(core)) {
        leave(core, EXIT_OUTPUT);
        return;
    }
    uint64_t wake = core->event_at;
    // A loop that watches a counter has deadlines that we cannot see, so it gets a turn each millisecond.
    if (state->polls_clock && how != IDLE_ASLEEP)
        wake = earlier(wake, now(core) + state->status.hertz / 1000 + 1);
    state->polls_clock = false;
    state->polls_left = input_is_arriving(core) ? POLLS_IN_TRANSFER : 1;
    // A byte may be waiting for a handler, or for the end of a critical section. The next would overrun it.
    if (how != IDLE_ASLEEP && input_is_arriving(core) && (core->masked || state->status.depth)) return;

    const uint64_t deadline = later(controls->deadline, state->input_at + controls->silence);
    if (wake > deadline && !input_is_arriving(core)) {
        leave(core, wake != NEVER ? EXIT_TIMEOUT : how == IDLE_LOOPING ? EXIT_STUCK : EXIT_IDLE);
        wake = deadline;
    }
    if (is_exact) skip_exactly(core, wake);
    else skip_on_a_guess(core, wake);
}

void restart_loop_search(Core *core, uint64_t interval) {
    core->idle_loop.anchor = NOWHERE;
    core->idle_loop.interval = interval;
    core->idle_loop.move_at = core->state.status.instructions + interval;
}

void note_empty_poll(Core *core) {
    State *state = &core->state;
    state->status.polls++;
    if (state->status.depth) return;  // a handler's look says nothing of the code that it interrupted
    for (int slot = 0; slot < WAIT_SLOTS; slot++) state->devices.waits[slot].reads = 0;
    if (state->polls_left) state->polls_left--;
    if (!state->polls_left) request_slow_path(core);
}

void note_transfer(Core *core, bool sent) {
    State *state = &core->state;
    state->busy_since = state->status.instructions;
    state->polls_left = sent || input_is_arriving(core) ? POLLS_IN_TRANSFER : IDLE_POLLS;
    state->clock_reads = 0;
    state->polls_clock = false;
    restart_loop_search(core, LOOK_AFTER_TRANSFER);
    if (sent) {
        state->sent_at = state->status.instructions;
    } else {
        state->status.received++;
        state->status.started_peripheral = false;
        state->status.last_register = 0;
        state->input_at = now(core);
    }
}

// The time, for firmware that reads a counter. Many reads in a row are a delay loop, and then each takes 10
// µs.
uint64_t read_clock(Core *core) {
    State *state = &core->state;
    core->idle_loop.anchor = NOWHERE;
    if (state->status.depth) return now(core);
    state->polls_clock = true;
    if (++state->clock_reads > FREE_CLOCK_READS && !core->controls.frozen && !input_is_arriving(core)) {
        skip_on_a_guess(core, earlier(now(core) + state->status.hertz / 100000, core->event_at));
        request_slow_path(core);
    }
    return now(core);
}

void clock_observed(Peripheral *self) {
    read_clock(instance_of(self)->core);
}

void clock_awaited(Peripheral *self) {
    (void)self;
}

// The register that differed last time is tried first, which makes a working loop cost one read for a visit.
static bool registers_are_unchanged(Core *core) {
    LoopSearch *idle_loop = &core->idle_loop;
    const uint32_t count = register_count(core) - 1;
    for (uint32_t tried = 0; tried < count; tried++) {
        if (get_register(core, register_id(core, idle_loop->differing)) !=
            idle_loop->registers[idle_loop->differing])
            return false;
        idle_loop->differing = idle_loop->differing + 1 < count ? idle_loop->differing + 1 : 0;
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
    LoopSearch *idle_loop = &core->idle_loop;
    State *state = &core->state;
    if (!idle_loop->has_registers) {
        for (uint32_t number = 0; number + 1 < register_count(core); number++)
            idle_loop->registers[number] = get_register(core, register_id(core, number));
        idle_loop->has_registers = true;
        idle_loop->visited_at = state->status.instructions;
        idle_loop->polls = state->status.polls;
        return;
    }
    if (!registers_are_unchanged(core)) {
        if (++idle_loop->visits > 4 + idle_loop->interval / 256) idle_loop->anchor = NOWHERE;
        return;
    }
    const uint32_t length = (uint32_t)(state->status.instructions - idle_loop->visited_at);
    const uint32_t slot = idle_loop->anchor / 2 % PROVEN_SLOTS;
    if (waits_on_register(core, idle_loop->visited_at)) {  // skipping time would run its timeout down
        idle_loop->anchor = NOWHERE;
        return;
    }
    if (core->event_at == NEVER || state->proven[slot].anchor != idle_loop->anchor ||
        state->proven[slot].length != length) {
        core->setup.unicorn.context_save(core->setup.engine, core->setup.context);
        if (!idle_loop->has_memory) {
            memcpy(idle_loop->context, core->setup.context, core->setup.context_size);
            memcpy(idle_loop->model_states, state->model_states, core->model_states_size);
            remember_memory(core);
            idle_loop->has_memory = true;
            idle_loop->visits = 0;
            idle_loop->visited_at = state->status.instructions;
            idle_loop->move_at = later(idle_loop->move_at, idle_loop->visited_at + length + 1);
            return;
        }
        if (memcmp(idle_loop->context, core->setup.context, core->setup.context_size) ||
            memcmp(idle_loop->model_states, state->model_states, core->model_states_size) ||
            !memory_is_unchanged(core)) {
            idle_loop->anchor = NOWHERE;
            return;
        }
        state->proven[slot].anchor = idle_loop->anchor;
        state->proven[slot].length = length;
    }
    state->polls_clock = false;
    idle(core, state->status.polls != idle_loop->polls ? IDLE_POLLING : IDLE_LOOPING, true);
    restart_loop_search(core, idle_loop->interval);
}

// The anchor moves at ever longer intervals, which finds a loop of any length (Brent's algorithm).
static void search_for_loop(Core *core, uint32_t address) {
    LoopSearch *idle_loop = &core->idle_loop;
    if (address == idle_loop->anchor) visit_anchor(core);
    if (core->state.status.instructions < idle_loop->move_at) return;
    restart_loop_search(core, 2 * idle_loop->interval);
    idle_loop->anchor = address;
    idle_loop->visits = 0;
    idle_loop->has_registers = idle_loop->has_memory = false;
}

// Whether only background code has run for a whole turn. After a foreground block the watch rests for a turn,
// so that real work stays on the block hook's fast path.
static bool runs_background(Core *core, const Block *block) {
    State *state = &core->state;
    const uint64_t instructions = state->status.instructions, turn = core->controls.background_turn;
    if (!turn) {
        core->watched &= ~(uint32_t)BLOCK_FOREGROUND;
        return false;
    }
    if (!(core->watched & BLOCK_FOREGROUND)) {
        if (instructions < state->foreground_at + turn) return false;
        core->watched |= BLOCK_FOREGROUND;
        state->foreground_at = instructions;
    }
    if (block->flags & BLOCK_FOREGROUND) {
        state->foreground_at = instructions;
        state->status.foreground += !state->status.depth;
        if (!state->status.depth) core->watched &= ~(uint32_t)BLOCK_FOREGROUND;
    }
    return instructions >= state->foreground_at + turn;
}

void look_for_idleness(Core *core, const Block *block) {
    State *state = &core->state;
    const uint64_t instructions = state->status.instructions;
    if (!state->polls_left) idle(core, IDLE_POLLING, false);
    else if (runs_background(core, block)) idle(core, IDLE_BACKGROUND, false);
    else if (instructions - state->busy_since >= core->controls.budget) leave(core, EXIT_BUDGET);
    else if (core->controls.output_size && instructions - state->sent_at >= OUTPUT_PAUSE &&
             !line_is_busy(core))
        leave(core, EXIT_OUTPUT);
    else search_for_loop(core, block->address);
    if (core->exit == EXIT_BUDGET) state->busy_since = instructions;
}

uint64_t next_look(const Core *core) {
    const State *state = &core->state;
    if (core->controls.frozen) return NEVER;
    if (!state->polls_left) return 0;
    uint64_t look = earlier(core->idle_loop.move_at, state->busy_since + core->controls.budget);
    if (core->controls.background_turn)
        look = earlier(look, state->foreground_at + core->controls.background_turn);
    return earlier(look, state->status.instructions + OUTPUT_PAUSE);
}
