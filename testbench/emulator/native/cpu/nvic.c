// A Cortex-M's interrupt controller, and the way to the other registers of its system space: "Armv7-M
// Architecture Reference Manual", DDI 0403, sections B1.5.4, B3.2 and B3.4.
//
// It leaves out debug and trace, but for a cycle counter that always runs and stimulus ports that are always
// ready. A register that nothing models reads back what was written.
#include "internal.h"

#define DWT_CYCCNT 0xe0001004u
#define ITM_PORTS 0xe0000000u

// Offsets in the system control space.
enum {
    ICTR = 0x004,
    SYSTICK_REGISTERS = 0x010,
    ISER = 0x100,
    ICER = 0x180,
    ISPR = 0x200,
    ICPR = 0x280,
    IABR = 0x300
};
enum { IPR = 0x400, CPUID = 0xd00, ICSR = 0xd04, VTOR = 0xd08, AIRCR = 0xd0c, SCR = 0xd10, SHPR = 0xd18 };
enum { STIR = 0xf00 };
enum {
    PENDSTCLR = 1 << 25,
    PENDSTSET = 1 << 26,
    PENDSVCLR = 1 << 27,
    PENDSVSET = 1 << 28,
    NMIPENDSET_BIT = 31
};
enum { RETTOBASE = 1 << 11, ISRPENDING = 1 << 22, AIRCR_KEY = 0x05fa, SYSRESETREQ = 4, SLEEPONEXIT = 2 };
enum { INTERRUPTS = EXCEPTIONS - FIRST_INTERRUPT, BANK_SIZE = 0x80, THREAD_PRIORITY = 256 };

static bool has(const ExceptionSet *set, uint32_t number) {
    return set->words[number / 64] >> number % 64 & 1;
}

static void put(ExceptionSet *set, uint32_t number, bool member) {
    set->words[number / 64] = (set->words[number / 64] & ~(1ull << number % 64)) | (uint64_t)member
                                                                                       << number % 64;
}

void nvic_reset(Core *core) {
    Nvic *nvic = &core->state.devices.nvic;
    nvic->vector_table = core->setup.vector_table;
    nvic->enabled.words[0] = (1u << FIRST_INTERRUPT) - 1;
    system_control_reset(core);
}

void nvic_pend(Core *core, uint32_t number) {
    put(&core->state.devices.nvic.pending, number, true);
    request_slow_path(core);
}

bool nvic_is_pending(const Core *core, uint32_t number) {
    return has(&core->state.devices.nvic.pending, number);
}

// A line pends its interrupt as it rises, and again if it is still high when the handler returns.
void nvic_set_line(Core *core, uint32_t number, bool asserted) {
    Nvic *nvic = &core->state.devices.nvic;
    if (asserted == has(&nvic->asserted, number)) return;
    put(&nvic->asserted, number, asserted);
    if (asserted) nvic_pend(core, number);
}

void nvic_activate(Core *core, uint32_t number) {
    put(&core->state.devices.nvic.pending, number, false);
    put(&core->state.devices.nvic.active, number, true);
}

void nvic_deactivate(Core *core, uint32_t number) {
    Nvic *nvic = &core->state.devices.nvic;
    put(&nvic->active, number, false);
    if (has(&nvic->asserted, number)) put(&nvic->pending, number, true);
}

static int priority_of(const Nvic *nvic, uint32_t number) {
    return number == NMI ? -2 : nvic->priority[number];
}

// Only the bits above the subpriority decide whether one exception interrupts another.
static int group_of(const Nvic *nvic, int priority) {
    return priority < 0 ? priority : priority & ~((2 << nvic->priority_group) - 1);
}

static int execution_priority(Core *core, bool heed_primask) {
    const Nvic *nvic = &core->state.devices.nvic;
    const Status *status = &core->state.status;
    int priority = THREAD_PRIORITY;
    for (uint32_t level = 0; level < status->depth; level++) {
        const int active = group_of(nvic, priority_of(nvic, status->active[level].number));
        if (active < priority) priority = active;
    }
    // To unprivileged code the masks read as 0, and so they do to us unless we pose as a handler.
    const bool unprivileged =
        !status->depth && get_register(core, ARM_CONTROL) & 1 && !get_register(core, ARM_IPSR);
    if (unprivileged) set_register(core, ARM_IPSR, 1);
    const int base = (int)get_register(core, ARM_BASEPRI);
    if (base && group_of(nvic, base) < priority) priority = group_of(nvic, base);
    if (heed_primask && priority > 0 && get_register(core, ARM_PRIMASK)) priority = 0;
    if (priority > -1 && get_register(core, ARM_FAULTMASK)) priority = -1;
    if (unprivileged) set_register(core, ARM_IPSR, 0);
    return priority;
}

bool nvic_preempts(Core *core, uint32_t number, bool heed_primask) {
    const Nvic *nvic = &core->state.devices.nvic;
    return group_of(nvic, priority_of(nvic, number)) < execution_priority(core, heed_primask);
}

// In the NMI's handler, or with FAULTMASK set.
bool nvic_is_above_faults(Core *core) {
    return execution_priority(core, false) < 0;
}

bool nvic_may_interrupt(Core *core, uint32_t number) {
    return has(&core->state.devices.nvic.enabled, number) &&
           nvic_preempts(core, number, !core->state.status.asleep);
}

static uint32_t most_urgent(const Nvic *nvic) {
    uint32_t best = 0;
    for (uint32_t word = 0; word < EXCEPTIONS / 64; word++) {
        for (uint64_t rest = nvic->pending.words[word] & nvic->enabled.words[word]; rest; rest &= rest - 1) {
            const uint32_t number = 64 * word + (uint32_t)__builtin_ctzll(rest);
            if (!best || priority_of(nvic, number) < priority_of(nvic, best)) best = number;
        }
    }
    return best;
}

uint32_t nvic_due(Core *core, bool heed_primask) {
    const uint32_t number = most_urgent(&core->state.devices.nvic);
    core->masked = number && !nvic_preempts(core, number, heed_primask);
    return core->masked ? 0 : number;
}

// The exception whose priority is the byte at `offset`, or 0.
static uint32_t priority_owner(uint32_t offset) {
    if (offset - IPR < INTERRUPTS) return FIRST_INTERRUPT + offset - IPR;
    return offset - SHPR < 12 ? 4 + offset - SHPR : 0;
}

static uint32_t read_bank(const ExceptionSet *set, uint32_t offset, uint32_t size) {
    uint32_t value = 0;
    for (uint32_t bit = 0, first = offset % BANK_SIZE * 8; bit < 8 * size && first + bit < INTERRUPTS; bit++)
        value |= (uint32_t)has(set, FIRST_INTERRUPT + first + bit) << bit;
    return value;
}

static void write_bank(Nvic *nvic, uint32_t offset, uint32_t bits) {
    const uint32_t bank = offset - offset % BANK_SIZE;
    for (; bits; bits &= bits - 1) {
        const uint32_t number = FIRST_INTERRUPT + offset % BANK_SIZE * 8 + (uint32_t)__builtin_ctz(bits);
        if (number >= EXCEPTIONS) return;
        const bool held = has(&nvic->asserted, number) && !has(&nvic->active, number);
        if (bank == ISER || bank == ICER) put(&nvic->enabled, number, bank == ISER);
        else put(&nvic->pending, number, bank == ISPR || held);
    }
}

static uint32_t read_icsr(const Core *core) {
    const Nvic *nvic = &core->state.devices.nvic;
    const Status *status = &core->state.status;
    const uint64_t *pending = nvic->pending.words;
    return (status->depth ? status->active[status->depth - 1].number : 0) |
           (status->depth <= 1 ? RETTOBASE : 0) | most_urgent(nvic) << 12 |
           (pending[0] >> FIRST_INTERRUPT | pending[1] | pending[2] | pending[3] ? ISRPENDING : 0) |
           (has(&nvic->pending, SYSTICK) ? PENDSTSET : 0) | (has(&nvic->pending, PENDSV) ? PENDSVSET : 0) |
           (uint32_t)has(&nvic->pending, NMI) << NMIPENDSET_BIT;
}

uint32_t system_read(Core *core, uint32_t address, uint32_t size) {
    const Nvic *nvic = &core->state.devices.nvic;
    const uint32_t offset = address - SYSTEM_CONTROL_SPACE, shift = 8 * (offset % 4);
    if (address == DWT_CYCCNT) return (uint32_t)(read_clock(core) - core->state.devices.cycle_counter_offset);
    if (address - ITM_PORTS < BANK_SIZE) return 1;  // ready for the next character
    if (offset - SYSTICK_REGISTERS < 16)
        return systick_read(core, (offset & ~3u) - SYSTICK_REGISTERS) >> shift;
    if (offset - ISER < 2 * BANK_SIZE) return read_bank(&nvic->enabled, offset, size);
    if (offset - ISPR < 2 * BANK_SIZE) return read_bank(&nvic->pending, offset, size);
    if (offset - IABR < BANK_SIZE) return read_bank(&nvic->active, offset, size);
    if (priority_owner(offset)) {
        uint32_t value = 0;
        for (uint32_t byte = 0; byte < size; byte++)
            value |= (uint32_t)nvic->priority[priority_owner(offset + byte)] << 8 * byte;
        return value;
    }
    switch (offset & ~3u) {
    case ICTR: return (INTERRUPTS - 1) / 32 >> shift;
    case CPUID: return core->setup.cpuid >> shift;
    case ICSR: systick_advance(core); return read_icsr(core) >> shift;
    case VTOR: return nvic->vector_table >> shift;
    case AIRCR: return (0xfa050000 | nvic->priority_group << 8) >> shift;
    default: break;
    }
    uint32_t word;
    if (system_control_read(core, offset & ~3u, &word)) return word >> shift;
    core->state.status.last_register = address;
    return stored(core, address, size);
}

void system_write(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    Nvic *nvic = &core->state.devices.nvic;
    const uint32_t offset = address - SYSTEM_CONTROL_SPACE;
    uint32_t old;
    request_slow_path(core);
    if (address == DWT_CYCCNT) {
        core->state.devices.cycle_counter_offset = now(core) - value;
    } else if (offset - SYSTICK_REGISTERS < 16) {
        systick_write(core, offset - SYSTICK_REGISTERS, value);
    } else if (offset - ISER < 4 * BANK_SIZE) {
        write_bank(nvic, offset, value);
    } else if (priority_owner(offset)) {
        for (uint32_t byte = 0; byte < size && priority_owner(offset + byte); byte++)
            nvic->priority[priority_owner(offset + byte)] =
                (uint8_t)(value >> 8 * byte & 0xff00u >> core->setup.priority_bits);
    } else if ((offset & ~3u) == ICSR) {
        value <<= 8 * (offset % 4);
        systick_advance(core);
        if (value >> NMIPENDSET_BIT) put(&nvic->pending, NMI, true);
        if (value & (PENDSVSET | PENDSVCLR)) put(&nvic->pending, PENDSV, value & PENDSVSET);
        if (value & (PENDSTSET | PENDSTCLR)) put(&nvic->pending, SYSTICK, value & PENDSTSET);
    } else if (offset == VTOR) {
        // Chips whose flash is elsewhere also show it at 0.
        const Region *at_zero = find_region(core, 0);
        nvic->vector_table =
            value || (at_zero && !at_zero->registers) ? value & ~0x7fu : core->setup.vector_table;
    } else if (offset == AIRCR) {
        if (value >> 16 != AIRCR_KEY) return;
        nvic->priority_group = value >> 8 & 7;
        if (value & SYSRESETREQ) request_restart(core, RESET_SOFTWARE, NULL, 0);
    } else if (offset == STIR) {
        if ((value & 0x1ff) < INTERRUPTS) put(&nvic->pending, FIRST_INTERRUPT + (value & 0x1ff), true);
    } else if (system_control_read(core, offset & ~3u, &old)) {
        const uint32_t shift = 8 * (offset % 4), lanes = UINT32_MAX >> (32 - 8 * size) << shift;
        system_control_write(core, offset & ~3u, (old & ~lanes) | (value << shift & lanes));
    } else {
        if (offset == SCR) nvic->sleep_on_exit = value & SLEEPONEXIT;
        store(core, address, size, value);
    }
}
