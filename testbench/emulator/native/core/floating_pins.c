// Notes where booting firmware reads pins that nothing drives, for running/pins.py to try them both ways.
#include "internal.h"

// One loop may go through all the pins of a port, with the same callers each time.
enum { READS_FOR_A_SITE = 16 };

// Switching it on forgets the earlier reads.
void core_note_floating_reads(Core *core, bool is_on) {
    core->notes_floating_reads = is_on;
    if (is_on) core->floating_read_count = 0;
}

// NULL after the last.
const FloatingRead *core_floating_read(Core *core, uint32_t index) {
    return index < core->floating_read_count ? &core->floating_reads[index] : NULL;
}

void outside_floating(Peripheral *self, uint32_t pins) {
    const Instance *instance = instance_of(self);
    Core *core = instance->core;
    const Status *status = &core->state.status;
    if (!core->notes_floating_reads || core->floating_read_count == MAX_FLOATING_READS || !pins) return;
    const uint32_t site = site_of_read(core, self->start);
    uint32_t earlier_reads = 0;
    for (uint32_t index = 0; index < core->floating_read_count; index++)
        earlier_reads += core->floating_reads[index].site == site;
    // A handler's site changes with what it has interrupted, so handlers get only a share of the room.
    if (earlier_reads >= READS_FOR_A_SITE ||
        (status->depth && core->floating_read_count >= MAX_FLOATING_READS / 4))
        return;
    core->floating_reads[core->floating_read_count++] =
        (FloatingRead){status->instructions, instance->index, pins, site, status->depth};
}
