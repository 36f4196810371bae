// Virtual time, and the alarms of the models.
//
// The clock counts cycles: one for each instruction, and those that were skipped. How long a cycle is can
// change, as firmware starts its PLL. So seconds are counted from the last such change, and whatever runs on
// an oscillator of its own is moved then.
#include <string.h>

#include "usb/host.h"

enum { LEAST_HERTZ = 100000, MOST_HERTZ = 2000000000, NANOSECONDS = 1000000000, BITS_PER_BYTE = 10 };

static uint64_t nanoseconds(const Core *core) {
    const Status *status = &core->state.status;
    return status->epoch_nanoseconds + scale(now(core) - status->epoch_cycle, NANOSECONDS, status->hertz);
}

// The cycle at which `at` comes once the processor runs at `hertz`.
uint64_t moved_for(const Core *core, uint64_t at, uint32_t hertz) {
    if (at == NEVER || at <= now(core)) return at;
    return now(core) + scale(at - now(core), hertz, core->state.status.hertz);
}

void set_frequency(Core *core, uint32_t hertz) {
    Status *status = &core->state.status;
    Devices *devices = &core->state.devices;
    if (status->hertz) {
        for (Alarm *alarm = devices->alarms; alarm < devices->alarms + devices->alarm_count; alarm++)
            if (alarm->has_own_clock) alarm->at = moved_for(core, alarm->at, hertz);
        move_watchdogs(core, hertz);
        status->epoch_nanoseconds = nanoseconds(core);
    }
    status->epoch_cycle = now(core);
    status->hertz = hertz;
    const uint64_t byte_cycles = (uint64_t)hertz * BITS_PER_BYTE / core->setup.baud;
    status->byte_cycles = (uint32_t)earlier(later(byte_cycles, 1), UINT32_MAX);
}

// CMSIS firmware keeps the frequency that it has set up in a variable.
void follow_frequency(Core *core) {
    uint32_t hertz;
    if (!core->controls.frequency_variable) return;
    memcpy(&hertz, core->controls.frequency_variable, sizeof hertz);
    if (hertz != core->state.status.hertz && hertz >= LEAST_HERTZ && hertz <= MOST_HERTZ)
        set_frequency(core, hertz);
}

uint64_t clock_now(const Peripheral *self) {
    return now(instance_of(self)->core);
}

uint64_t clock_cycles(const Peripheral *self, uint64_t ticks, uint32_t hertz) {
    return scale(ticks, instance_of(self)->core->state.status.hertz, hertz);
}

uint64_t clock_ticks(const Peripheral *self, uint32_t hertz) {
    return scale(nanoseconds(instance_of(self)->core), hertz, NANOSECONDS);
}

uint64_t serial_bit_cycles(const Peripheral *self, uint32_t bits) {
    return scale(bits, instance_of(self)->core->state.status.byte_cycles, BITS_PER_BYTE);
}

static void set_alarm(Peripheral *self, uint32_t slot, uint64_t cycle, bool has_own_clock) {
    const Instance *instance = instance_of(self);
    Core *core = instance->core;
    Devices *devices = &core->state.devices;
    Alarm *alarm = devices->alarms, *const end = alarm + devices->alarm_count;
    while (alarm < end && (alarm->peripheral != instance->index || alarm->slot != slot)) alarm++;
    if (alarm == end ? cycle == NEVER : alarm->at == cycle) return;
    if (cycle == NEVER) {
        *alarm = devices->alarms[--devices->alarm_count];
    } else if (alarm == devices->alarms + MAX_ALARMS) {
        unsupported(self, "has more going on at once than the emulator can follow");
    } else {
        devices->alarm_count += alarm == end;
        *alarm = (Alarm){cycle, (uint16_t)instance->index, (uint8_t)slot, has_own_clock};
    }
    request_slow_path(core);
}

void alarm_at(Peripheral *self, uint32_t slot, uint64_t cycle) {
    set_alarm(self, slot, cycle, false);
}

void alarm_after(Peripheral *self, uint32_t slot, uint64_t ticks, uint32_t hertz) {
    set_alarm(self, slot, clock_now(self) + later(clock_cycles(self, ticks, hertz), 1), true);
}

uint64_t next_alarm(const Core *core) {
    const Devices *devices = &core->state.devices;
    uint64_t next = NEVER;
    for (uint32_t index = 0; index < devices->alarm_count; index++)
        next = earlier(next, devices->alarms[index].at);
    return next;
}

// The earliest first. Those that the models set meanwhile wait for the next call, so that this always ends.
void run_alarms(Core *core) {
    Devices *devices = &core->state.devices;
    for (uint32_t left = devices->alarm_count; left && devices->alarm_count; left--) {
        Alarm *first = devices->alarms;
        for (Alarm *alarm = first + 1; alarm < devices->alarms + devices->alarm_count; alarm++)
            if (alarm->at < first->at) first = alarm;
        if (first->at > now(core)) return;
        const Alarm due = *first;
        *first = devices->alarms[--devices->alarm_count];
        Instance *instance = &core->instances[due.peripheral];
        if (due.slot == TRANSMITTER_SLOT) finish_transmitting(instance);
        else if (due.slot >= USB_FRAME_SLOT) usb_alarm(instance, due.slot);
        else instance->model->alarm(&instance->peripheral, due.slot);
        deliver_signals(core);
    }
}
