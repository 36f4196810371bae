// Hands each access to a register to what models it, and notices loops that wait on one that nothing models.
#include "machine.h"

// A loop waits if it reads one register this often, with at most so many instructions between two reads.
enum { WAIT_READS = 6, WAIT_GAP = 2000 };
enum { CALLER_WORDS = 32, PERIPHERAL_SIZE = 0x400 };

static const Window *find_window(const Core *core, const Window *from, uint32_t address) {
    for (const Window *window = from; window < core->controls.windows + core->controls.window_count; window++)
        if (address >= window->start && address <= window->last) return window;
    return NULL;
}

// Unicorn works out the PC of the access only when it is stopped there.
static void missing(Core *core, TrapKind kind, uint32_t address) {
    trap(core, kind, address);
    core->trap_lacks_pc = true;
    core->setup.unicorn.emu_stop(core->setup.engine);
}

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
static uint32_t site_of_read(const Core *core, uint32_t address) {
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

static void note_unmodelled_read(Core *core, uint32_t address) {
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
static void note_unmodelled_write(Core *core, uint32_t address) {
    core->state.status.started_peripheral = true;
    for (int slot = 0; slot < WAIT_SLOTS; slot++)
        if ((core->state.devices.waits[slot].address ^ address) < PERIPHERAL_SIZE)
            core->state.devices.waits[slot].reads = 0;
}

static uint32_t read_register(Core *core, const Window *from, uint32_t address, uint32_t size);
static void write_register(Core *core, const Window *from, uint32_t address, uint32_t size, uint32_t value);

// A bit of RAM is reached through its byte, and a bit of a register through its word.
static uint32_t access_bit(Core *core, const Window *window, uint32_t alias, const uint32_t *written) {
    const uint32_t bit_number = (alias - window->start) / 4, byte = window->value + bit_number / 8;
    const Region *region = find_region(core, byte);
    const bool in_ram = region && !region->registers;
    const uint32_t address = in_ram ? byte : byte & ~3u, bit = 1u << bit_number % (in_ram ? 8 : 32);
    const uint32_t old =
        in_ram ? stored(core, address, 1) : read_register(core, core->controls.windows, address, 4);
    if (written) {
        const uint32_t value = *written & 1 ? old | bit : old & ~bit;
        if (in_ram) store(core, address, 1, value);
        else write_register(core, core->controls.windows, address, 4, value);
    }
    return (old & bit) != 0;
}

static uint32_t read_register(Core *core, const Window *from, uint32_t address, uint32_t size) {
    const Window *window = find_window(core, from, address);
    if (!window) {
        if (from == core->controls.windows) missing(core, TRAP_READ, address);
        return stored(core, address, size);
    }
    const uint32_t offset = address - window->start;
    switch ((WindowKind)window->kind) {
    case WINDOW_UART: return uart_read(core, window->value, address, size);
    case WINDOW_TIMER: return timer_read(core, window->value, address, size);
    case WINDOW_SYSTEM: return system_read(core, address, size);
    case WINDOW_CLINT: return clint_read(core, offset, window->value);
    case WINDOW_PLIC: return plic_read(core, offset);
    case WINDOW_BIT_BAND: return access_bit(core, window, address, NULL);
    case WINDOW_CLOCK: return (uint32_t)scale(read_clock(core), window->value, core->setup.hertz);
    case WINDOW_CLOCK_HIGH:
        return (uint32_t)(scale(read_clock(core), window->value, core->setup.hertz) >> 32);
    case WINDOW_HOOKED: {
        const Window *below = find_window(core, window + 1, address);
        const bool modelled = below && below->kind != WINDOW_UNMODELLED;
        core->lap.anchor = NOWHERE;  // Python may answer differently each time
        const uint32_t value =
            modelled ? read_register(core, below, address, size) : stored(core, address, size);
        return core->controls.hook(address, size, value, false);
    }
    case WINDOW_CONSTANT:
        if (!core->exit) core->state.status.last_register = address;
        return window->value >> 8 * offset;
    case WINDOW_UNMODELLED:
    case WINDOW_SETTING:
    case WINDOW_RESET: break;
    }
    if (!core->exit) core->state.status.last_register = address;
    if (window->kind == WINDOW_UNMODELLED) note_unmodelled_read(core, address);
    return stored(core, address, size);
}

static void write_register(Core *core, const Window *from, uint32_t address, uint32_t size, uint32_t value) {
    const Window *window = find_window(core, from, address);
    if (!window) {
        if (from == core->controls.windows) missing(core, TRAP_WRITE, address);
        else store(core, address, size, value);
        return;
    }
    const uint32_t offset = address - window->start;
    switch ((WindowKind)window->kind) {
    case WINDOW_UART: uart_write(core, window->value, address, size, value); break;
    case WINDOW_TIMER: timer_write(core, window->value, address, size, value); break;
    case WINDOW_SYSTEM: system_write(core, address, size, value); break;
    case WINDOW_CLINT: clint_write(core, offset, window->value, value); break;
    case WINDOW_PLIC: plic_write(core, offset, value); break;
    case WINDOW_BIT_BAND: access_bit(core, window, address, &value); break;
    case WINDOW_HOOKED:
        core->lap.anchor = NOWHERE;
        core->controls.hook(address, size, value, true);
        write_register(core, window + 1, address, size, value);
        break;
    case WINDOW_RESET:
        if (value == window->value) request_restart(core);
        else store(core, address, size, value);
        break;
    case WINDOW_UNMODELLED:
        note_unmodelled_write(core, address);
        store(core, address, size, value);
        break;
    case WINDOW_SETTING: store(core, address, size, value); break;
    case WINDOW_CONSTANT:
    case WINDOW_CLOCK:
    case WINDOW_CLOCK_HIGH: break;
    }
}

// After a trap or a reset, Unicorn may finish the block. What it does there must have no effect.
static bool has_ended(const Core *core) {
    return core->exit == EXIT_TRAP || core->exit == EXIT_RESET;
}

uint64_t core_on_register_read(void *engine, uint64_t offset, unsigned size, Region *region) {
    (void)engine;
    Core *core = region->core;
    if (has_ended(core)) return 0;
    return read_register(core, core->controls.windows, region->start + (uint32_t)offset, size < 4 ? size : 4);
}

void core_on_register_write(void *engine, uint64_t offset, unsigned size, uint64_t value, Region *region) {
    (void)engine;
    Core *core = region->core;
    if (has_ended(core)) return;
    write_register(core, core->controls.windows, region->start + (uint32_t)offset, size < 4 ? size : 4,
                   (uint32_t)value);
}
