// Runs many short cases from one snapshot, and says which of them deserve a closer look.
//
// It knows nothing of frames. A case is some bytes, then the batch's shared steps, of which the last must be
// answered. What the answers say is for Python to judge, when it plays a case again. An empty last step means
// that there is no ping: each step then lasts until the firmware is idle, which is all that is asked of it.
#include "internal.h"

static bool is_silence(Exit exit) {
    return exit == EXIT_TIMEOUT || exit == EXIT_IDLE || exit == EXIT_STUCK;
}

// Until the firmware has taken the bytes, and has been idle for `silence` cycles or has given a reply.
static Exit deliver(Core *core, const uint8_t *bytes, uint32_t size, uint64_t silence, uint64_t end,
                    bool ends_at_reply) {
    Controls *controls = &core->controls;
    Status *status = &core->state.status;
    controls->input = bytes;
    controls->input_size = size;
    controls->deadline = now(core) + silence;
    controls->silence = silence;
    status->input_position = 0;
    Exit exit;
    do {
        controls->output_size = 0;
        controls->slice = end - earlier(end, status->instructions);
        exit = core_run(core);
    } while (exit == EXIT_OUTPUT && (line_is_busy(core) || !ends_at_reply));
    return exit;
}

// One bug stops many cases. A stop is new if it took an edge that no run has, or at ever longer intervals.
static bool is_new_stop(Core *core, Exit exit) {
    const Status *status = &core->state.status;
    // A sanitizer stops all callers of memcpy at one place, but seldom at one depth of the stack.
    const uint32_t sp = get_register(core, core->setup.riscv ? RISCV_X0 + 2 : ARM_SP);
    const uint32_t place = exit == EXIT_TRAP ? status->block * 31 + status->previous_block + sp : 0;
    const uint32_t times = ++core->stops[(place / 2 + exit) % STOP_SLOTS];
    return core_new_stopped_edges(core) || !(times & (times - 1));
}

static uint8_t run_case(Core *core, const Batch *batch, const uint8_t *bytes, uint32_t size,
                        const uint8_t *shared) {
    core_restore(core, batch->snapshot);
    core->watch.reached = false;
    start_comparisons(core);
    const uint64_t end = core->state.status.instructions + batch->limit;
    Exit exit = EXIT_OUTPUT;
    const bool has_ping = batch->sizes[batch->count + batch->shared - 1];
    for (uint32_t step = 0; step < batch->shared + has_ping && (exit == EXIT_OUTPUT || is_silence(exit));
         step++) {
        if (step) {
            bytes = step == 1 ? shared : bytes + size;
            size = batch->sizes[batch->count + step - 1];
        }
        core->controls.lets_time_pass = batch->has_gaps && step < batch->shared;
        core->watch.compares = step + 1 == batch->shared;
        exit = deliver(core, bytes, size, step == batch->shared ? batch->last_silence : batch->silence, end,
                       has_ping);
    }
    core->watch.compares = core->controls.lets_time_pass = false;
    const uint8_t reached = core->watch.reached ? OUTCOME_GOAL : 0;
    if (has_ping ? exit != EXIT_OUTPUT : !is_silence(exit))
        return reached | (is_new_stop(core, exit) ? OUTCOME_STOP : 0);
    const uint32_t edges = core->controls.edges_reached;
    if (!core_new_edges(core)) return reached;
    return reached | (core->controls.edges_reached != edges ? OUTCOME_EDGE : OUTCOME_COUNT);
}

// Returns how many cases ran: all, or up to the first that reached the goal.
uint32_t core_run_batch(Core *core, const Batch *batch) {
    const uint8_t *bytes = batch->bytes, *shared = bytes;
    for (uint32_t index = 0; index < batch->count; index++) shared += batch->sizes[index];
    core->watch.goal = batch->goal;
    core->controls.budget = batch->limit;
    core->metered_blocks = core->meter->is_on = 0;  // a restore follows, so the meter misses nothing
    uint32_t done = 0;
    for (bool reached = false; done < batch->count && !reached; bytes += batch->sizes[done++]) {
        batch->outcomes[done] = run_case(core, batch, bytes, batch->sizes[done], shared);
        reached = batch->outcomes[done] & OUTCOME_GOAL;
    }
    core->metered_blocks = BLOCK_METERED;
    core->watch.goal.pc = NOWHERE;
    core->controls.output_size = core->controls.input_size = 0;
    return done;
}

// The milliseconds, rounded up, after which a watchdog would bite if nothing fed it; 0 if none runs.
int core_watchdog_time(Core *core) {
    const uint64_t bite_at = core->state.devices.bite_at;
    if (bite_at == NEVER) return 0;
    const uint64_t left = (bite_at - earlier(bite_at, now(core))) * 1000 / core->state.status.hertz;
    return (int)earlier(left + 1, INT32_MAX);
}
