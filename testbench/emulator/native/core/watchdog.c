// Watchdogs, and the skipping of time, which must never make one bite.
//
// Time is skipped for two reasons. It is *exact* where the processor sleeps, or where a loop is proved to
// change nothing and feeds no watchdog: running would have given the same, so that time counts. Any other
// skip is a guess, in which the firmware might have fed. That time is *excused*: the bite moves by as much.
// But a starving loop must still be caught, so no more than one period is excused between two feeds. After
// that nothing is skipped on a guess, and the firmware has a whole period of real instructions in which to
// feed.
#include "internal.h"

static void find_next_bite(Core *core) {
    Devices *devices = &core->state.devices;
    devices->bite_at = NEVER;
    for (uint32_t index = 0; index < devices->watchdog_count; index++)
        devices->bite_at = earlier(devices->bite_at, devices->watchdogs[index].bite_at);
}

void watchdog_feed(Peripheral *self, uint64_t cycles, ResetCause cause) {
    const Instance *instance = instance_of(self);
    Core *core = instance->core;
    Devices *devices = &core->state.devices;
    Watchdog *watchdog = devices->watchdogs, *const end = watchdog + devices->watchdog_count;
    while (watchdog < end && watchdog->peripheral != instance->index) watchdog++;
    if (watchdog == devices->watchdogs + MAX_WATCHDOGS) {
        unsupported(self, "starts more watchdogs than the emulator can follow");
        return;
    }
    const uint64_t before = devices->bite_at;
    if (cycles != NEVER) {
        devices->watchdog_count += watchdog == end;
        *watchdog = (Watchdog){now(core) + cycles, cycles, 0, instance->index, cause};
    } else if (watchdog < end) {
        *watchdog = devices->watchdogs[--devices->watchdog_count];
    }
    devices->fed_at = core->state.status.instructions;
    find_next_bite(core);
    if (devices->bite_at < before) request_slow_path(core);
}

void move_watchdogs(Core *core, uint32_t hertz) {
    Devices *devices = &core->state.devices;
    for (Watchdog *each = devices->watchdogs; each < devices->watchdogs + devices->watchdog_count; each++) {
        each->bite_at = moved_for(core, each->bite_at, hertz);
        each->period = scale(each->period, hertz, core->state.status.hertz);
        each->excused = scale(each->excused, hertz, core->state.status.hertz);
    }
    find_next_bite(core);
}

// Once `bite_at` has come.
void bite(Core *core) {
    Watchdog *watchdog = core->state.devices.watchdogs;
    while (watchdog->bite_at > now(core)) watchdog++;
    Instance *instance = &core->instances[watchdog->peripheral];
    const uint64_t grace = instance->model->starved ? instance->model->starved(&instance->peripheral) : 0;
    if (!grace) {
        request_restart(core, watchdog->cause, instance, watchdog->period);
        return;
    }
    watchdog->bite_at = now(core) + grace;
    watchdog->excused = watchdog->period += grace;
    find_next_bite(core);
}

void skip_exactly(Core *core, uint64_t until) {
    until = earlier(until, core->state.devices.bite_at);
    core->state.status.skipped += until - earlier(until, now(core));
}

// For time that the firmware has no way to use, such as that before a placed interrupt.
void skip_excused(Core *core, uint64_t cycles) {
    Devices *devices = &core->state.devices;
    core->state.status.skipped += cycles;
    if (!devices->watchdog_count) return;
    for (Watchdog *each = devices->watchdogs; each < devices->watchdogs + devices->watchdog_count; each++) {
        each->bite_at += cycles;
        each->excused += cycles;
    }
    devices->bite_at += cycles;
}

void skip_on_a_guess(Core *core, uint64_t until) {
    const Devices *devices = &core->state.devices;
    uint64_t cycles = until - earlier(until, now(core));
    for (uint32_t index = 0; index < devices->watchdog_count; index++) {
        const Watchdog *watchdog = &devices->watchdogs[index];
        cycles = earlier(cycles, watchdog->period - earlier(watchdog->period, watchdog->excused));
    }
    skip_excused(core, cycles);
}
