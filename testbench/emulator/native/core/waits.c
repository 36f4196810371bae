// Notices a loop that waits on a register that nothing models. Python then looks for the value that ends it.
#include "internal.h"

// A loop waits if it reads one register this often, with at most so many instructions between two reads.
enum { WAIT_READS = 6, WAIT_GAP = 2000 };
enum { CALLER_WORDS = 32, PERIPHERAL_SIZE = 0x400 };

static uint32_t mix(uint32_t hash, uint32_t value) {
    return (hash ^ value) * 0x9e3779b1u + (hash >> 16);
}

static uint32_t dismissal(const Core *core, uint32_t site, uint32_t address) {
    return mix(site, stored(core, address & ~3u, 4));
}

// No value ends the loop of the last EXIT_WAITING, so it is left alone while the register stays as it is.
void core_dismiss_wait(Core *core) {
    State *state = &core->state;
    state->dismissed[state->dismissed_count++ % DISMISSED_SLOTS] =
        dismissal(core, state->status.wait_site, state->status.last_register);
}

static bool is_return_address(const Core *core, uint32_t value) {
    if (core->setup.riscv) return is_in_code(core, value);
    if (!(value & 1) || !is_in_code(core, value)) return false;
    const uint32_t before = stored(core, value - 5, 4);
    return (before & 0xd000f800) == 0xd000f000 || (before & 0xff870000) == 0x47800000;  // bl, blx
}

// Vendor code waits for one flag after another in the same function, so its callers are part of a site.
uint32_t site_of_read(const Core *core, uint32_t address) {
    const bool riscv = core->setup.riscv;
    const uint32_t sp = get_register(core, riscv ? RISCV_X0 + 2 : ARM_SP);
    uint32_t site =
        mix(mix(address, core->state.status.block), get_register(core, riscv ? RISCV_X0 + 1 : ARM_LR));
    for (uint32_t index = 0; index < CALLER_WORDS; index++) {
        const uint32_t value = stored(core, sp + 4 * index, 4);
        if (is_return_address(core, value)) site = mix(site, value);
    }
    return site;
}

void note_unmodelled_read(Core *core, uint32_t address) {
    State *state = &core->state;
    if (core->controls.frozen || core->exit) return;
    state->status.last_unmodelled = address;
    state->status.unmodelled_reader = state->status.block;
    const uint32_t site = site_of_read(core, address), key = dismissal(core, site, address);
    for (uint32_t slot = 0; slot < earlier(state->dismissed_count, DISMISSED_SLOTS); slot++)
        if (state->dismissed[slot] == key) return;

    Wait *waits = state->devices.waits, *wait = waits;
    for (int slot = 0; slot < WAIT_SLOTS && wait->site != site; slot++)
        if (waits[slot].site == site || waits[slot].read_at < wait->read_at) wait = &waits[slot];
    if (wait->site != site || state->status.instructions - wait->read_at > WAIT_GAP)
        *wait = (Wait){site, address, 0, 0};
    wait->read_at = state->status.instructions;
    if (++wait->reads < WAIT_READS) return;
    wait->reads = 0;
    state->status.wait_site = site;
    leave(core, EXIT_WAITING);
}

// A loop that writes to the peripheral whose flag it reads is getting somewhere.
void note_unmodelled_write(Core *core, uint32_t address) {
    core->state.status.started_peripheral = true;
    for (int slot = 0; slot < WAIT_SLOTS; slot++)
        if ((core->state.devices.waits[slot].address ^ address) < PERIPHERAL_SIZE)
            core->state.devices.waits[slot].reads = 0;
}
