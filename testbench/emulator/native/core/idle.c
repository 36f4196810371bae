// Tells when the firmware has nothing to do, and skips that time. To the firmware, that looks like a stall.
//
// | Sign                                                          | The skip is | It ends                   |
// |---------------------------------------------------------------|-------------|---------------------------|
// | It sleeps, or is in a loop that changes nothing (idle_loop.c) | exact       | at the next event         |
// | It keeps polling an empty UART                                | a guess     | at the next event         |
// | It runs only code that Python has marked as background work   | a guess     | at the next event         |
// | It keeps reading one flag that an alarm will change           | a guess     | at the next event         |
// | It keeps reading a counter                                    | a guess     | after 10 us for each read |
// | It has been busy for long while it boots                      | a guess     | after 1 ms                |
//
// The first three are idleness: output is then handed over, and the run ends if the next event lies beyond
// the host's deadline. watchdog.c says why it matters whether a skip is exact, and running/runner.py lists
// the ways in which a run ends.
#include "internal.h"

// Polls of an empty UART that count as idleness. A main loop may need many turns to get to its reply. Once it
// has sent something there is no harm in pausing early, as the host will ask for more. Before a run ends in
// silence it gets some more, since the last may have been a look at the transmitter's flag.
enum { IDLE_POLLS = 256, POLLS_IN_TRANSFER = 4, POLLS_BEFORE_SILENCE = 32 };
enum { LONGEST_OUTPUT = 1024 };  // bytes that are handed over although more are on their way
enum { FREE_CLOCK_READS = 8 };
// Reads of an awaited flag before a skip. With a watchdog there are more, in which a skip may be proved
// exact.
enum { FREE_LOOKS = 3, FREE_LOOKS_WITH_WATCHDOG = 32 };

// These are counts of instructions.
enum { LOOK_AFTER_TRANSFER = 1024, LOOK_AFTER_FLAG = 16, LONGEST_WAIT_TURN = 200 };
enum { OUTPUT_PAUSE = 20000 };       // after which output is handed over, idle or not
enum { COUNTED_TIMEOUT = 4000000 };  // for which polls may be counting a timeout down, after the last byte
enum { LONG_BOOT = 4000000, HURRIED_TURN = 2000 };

void renew_polls(Core *core) {
    core->state.polls_left = IDLE_POLLS;
    core->state.polls_clock = false;
}

static bool input_is_arriving(const Core *core) {
    return core->state.devices.next_byte_at != 0;
}

// A byte may be waiting for a handler, or for the end of a critical section. The next would overrun it.
static bool might_overrun(const Core *core) {
    return input_is_arriving(core) && (core->masked || core->state.status.depth) && line_can_overrun(core);
}

static uint64_t host_deadline(const Core *core) {
    return later(core->controls.deadline, core->state.input_at + core->controls.silence);
}

static Exit reason_for_silence(const Core *core, Idleness how, uint64_t wake) {
    if (wake != NEVER || core->state.devices.watchdog_count) return EXIT_TIMEOUT;
    return how == IDLE_LOOPING ? EXIT_STUCK : EXIT_IDLE;
}

void idle(Core *core, Idleness how, bool is_exact) {
    State *state = &core->state;
    const Controls *controls = &core->controls;
    const bool is_sending = line_is_transmitting(core), is_receiving = input_is_arriving(core);
    state->status.idleness = how;
    state->busy_since = state->foreground_at = state->status.instructions;
    if (controls->output_size >= (is_sending ? LONGEST_OUTPUT : 1) && !is_receiving) {
        leave(core, EXIT_OUTPUT);
        return;
    }
    uint64_t wake = core->event_at;
    // A loop that watches a counter has deadlines that we cannot see, so it gets a turn each millisecond.
    if (state->polls_clock && how != IDLE_ASLEEP)
        wake = earlier(wake, now(core) + state->status.hertz / 1000 + 1);
    state->polls_clock = false;
    state->polls_left = is_receiving ? POLLS_IN_TRANSFER : 1;
    if (how != IDLE_ASLEEP && might_overrun(core)) return;

    // Bytes that are under way, in either direction, are no silence.
    const uint64_t deadline = host_deadline(core);
    const bool times_out = wake > deadline && !is_receiving && (!is_sending || controls->lets_time_pass);
    if (times_out && how == IDLE_POLLING && !is_exact && !state->has_polled_again) {
        state->has_polled_again = true;
        state->polls_left = POLLS_BEFORE_SILENCE;
        return;
    }
    state->has_polled_again = false;
    const uint64_t until = times_out ? deadline : wake;
    // A short rest makes up for only as many instructions as it has cycles.
    state->rested_at =
        earlier(state->status.instructions, state->rested_at + until - earlier(until, now(core)));
    if (is_exact) skip_exactly(core, until);
    else skip_on_a_guess(core, until);
    if (now(core) < until) state->polls_left = IDLE_POLLS;  // a watchdog has held the skip back
    else if (times_out) leave(core, reason_for_silence(core, how, wake));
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
    meter_transfer(core, sent);
    state->busy_since = state->rested_at = state->status.instructions;
    state->polls_left = sent || input_is_arriving(core) ? POLLS_IN_TRANSFER : IDLE_POLLS;
    state->clock_reads = state->looks = 0;
    state->polls_clock = state->has_polled_again = false;
    if (!core->is_running_events) restart_loop_search(core, LOOK_AFTER_TRANSFER);
    if (sent) {
        state->status.sent++;
        state->sent_at = state->status.instructions;
    } else {
        state->status.received++;
        state->status.started_peripheral = false;
        state->status.last_register = 0;
        state->received_at = state->status.instructions;
        state->input_at = now(core);
    }
}

// The time, for firmware that reads a counter. Many reads in a row are a delay loop.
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

// A handler that tests several flags through one function is no loop, so the caller is part of the place.
static void await_event(Core *core, uint32_t free_looks) {
    State *state = &core->state;
    if (core->controls.frozen || core->is_running_events || core->is_delivering) return;
    const uint32_t place =
        state->status.block + 31 * get_register(core, core->setup.riscv ? RISCV_X0 + 1 : ARM_LR);
    if (place != state->look_place || state->status.instructions - state->looked_at > LONGEST_WAIT_TURN)
        state->looks = 0;
    state->look_place = place;
    state->looked_at = state->status.instructions;
    if (!state->looks && free_looks > FREE_LOOKS && core->idle_loop.interval > LOOK_AFTER_TRANSFER / 4) {
        restart_loop_search(core, LOOK_AFTER_FLAG);
        request_slow_path(core);
    }
    if (++state->looks < free_looks) return;
    state->looks = 0;
    const uint64_t event = next_event(core);
    if (event == NEVER || (input_is_arriving(core) && (core->masked || receiver_holds_a_byte(core)))) return;
    skip_on_a_guess(core, event);
    request_slow_path(core);
}

void clock_awaited(Peripheral *self) {
    Core *core = instance_of(self)->core;
    await_event(core, core->state.devices.watchdog_count ? FREE_LOOKS_WITH_WATCHDOG : FREE_LOOKS);
}

void await_transmitter(Core *core) {
    await_event(core, FREE_LOOKS);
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

// A timeout may count polls and not time. So while the host keeps a silence that the firmware must notice,
// polls are no idleness, unless their loop is proved to count nothing.
static bool may_count_polls(const Core *core) {
    const State *state = &core->state;
    return core->controls.lets_time_pass && state->status.received && !line_is_busy(core) &&
           !core->controls.output_size && state->status.instructions - state->received_at < COUNTED_TIMEOUT &&
           now(core) < host_deadline(core);
}

// A boot may ask a missing device again and again until seconds have passed. That changes things, and so is
// no idleness, but it need not be done as often as a chip would.
static bool is_hurried(const Core *core) {
    const State *state = &core->state;
    return core->controls.may_hurry && state->status.instructions - state->rested_at >= LONG_BOOT &&
           core->event_at != NEVER;
}

void look_for_idleness(Core *core, const Block *block) {
    State *state = &core->state;
    const uint64_t instructions = state->status.instructions;
    if (!state->polls_left && may_count_polls(core)) state->polls_left = IDLE_POLLS;
    if (is_hurried(core) && instructions - state->hurried_at >= HURRIED_TURN && !state->status.depth) {
        state->hurried_at = instructions;
        skip_on_a_guess(core, now(core) + state->status.hertz / 1000);
    }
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
    return earlier(look, state->status.instructions + (is_hurried(core) ? HURRIED_TURN : OUTPUT_PAUSE));
}
