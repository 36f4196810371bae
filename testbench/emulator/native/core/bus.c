// Hands each access to a register to what models it, for the processor and for DMA.
#include <string.h>

#include "internal.h"

enum { NULL_REACH = 0x400 };  // a read below this is through a null pointer, unless it is of the vector table
enum { ALIAS_SHIFT = 12, ALIAS_BITS = 3 << ALIAS_SHIFT };  // of an address, which hold an Alias

// Firmware tends to stay with one peripheral, so the last hit is tried first.
static const Mapping *find_mapping(Core *core, uint32_t address) {
    const Mapping *found = core->last_mapping;
    if (found && address >= found->start && address <= found->last) return found;
    for (uint32_t low = 0, high = core->controls.mapping_count; low < high;) {
        found = &core->controls.mappings[(low + high) / 2];
        if (address < found->start) high = (low + high) / 2;
        else if (address > found->last) low = (low + high) / 2 + 1;
        else return core->last_mapping = found;
    }
    return NULL;
}

static bool is_hooked(const Core *core, uint32_t address) {
    for (uint32_t index = 0; index < core->controls.hooked_count; index++)
        if (core->controls.hooked[index] == address) return true;
    return false;
}

static void call_write_hook(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    core->idle_loop.anchor = NOWHERE;
    core->controls.hook(address, size, value, true);
}

static Transfer transfer_at(const Instance *instance, uint32_t address, uint32_t size, uint32_t *shift) {
    const uint32_t offset = address - instance->peripheral.start;
    *shift = instance->model->byte_registers ? 0 : 8 * (offset % 4);
    return (Transfer){offset - *shift / 8, UINT32_MAX >> (32 - 8 * size) << *shift, 0, ALIAS_NONE};
}

static inline bool read_peripheral(Instance *instance, uint32_t address, uint32_t size, uint32_t *value) {
    uint32_t shift;
    Transfer transfer = transfer_at(instance, address, size, &shift);
    if (!instance->model->read || !instance->model->read(&instance->peripheral, &transfer)) return false;
    *value = (transfer.value & transfer.lanes) >> shift;
    deliver_signals(instance->core);
    return true;
}

static inline bool write_peripheral(Instance *instance, uint32_t address, uint32_t size, uint32_t value,
                                    Alias alias) {
    uint32_t shift;
    Transfer transfer = transfer_at(instance, address, size, &shift);
    transfer.value = value << shift & transfer.lanes;
    transfer.alias = alias;
    const bool is_modelled =
        instance->model->write && instance->model->write(&instance->peripheral, &transfer);
    deliver_signals(instance->core);
    return is_modelled;
}

static bool read_register(Core *core, uint32_t address, uint32_t size, uint32_t *value);
static bool write_register(Core *core, uint32_t address, uint32_t size, uint32_t value);

// A bit of RAM is reached through its byte, and a bit of a register through its word.
static bool access_bit(Core *core, const Mapping *mapping, uint32_t alias, uint32_t *value, bool is_write) {
    const uint32_t bit_number = (alias - mapping->base) / 4, byte = mapping->value + bit_number / 8;
    const Region *region = find_region(core, byte);
    const bool in_ram = region && !region->registers;
    const uint32_t address = in_ram ? byte : byte & ~3u, bit = 1u << bit_number % (in_ram ? 8 : 32);
    uint32_t old = in_ram ? stored(core, address, 1) : 0;
    if (!in_ram && !read_register(core, address, 4, &old)) return false;
    if (!is_write) {
        *value = (old & bit) != 0;
        return true;
    }
    const uint32_t changed = *value & 1 ? old | bit : old & ~bit;
    if (!in_ram) return write_register(core, address, 4, changed);
    store(core, address, 1, changed);
    return true;
}

// A model applies the alias itself, since a read of its register may have an effect.
static bool write_through_alias(Core *core, uint32_t alias, uint32_t size, uint32_t value) {
    const uint32_t address = alias & ~(uint32_t)ALIAS_BITS;
    const Transfer transfer = {.value = value, .alias = (alias & ALIAS_BITS) >> ALIAS_SHIFT};
    const Mapping *mapping = find_mapping(core, address);
    Instance *instance =
        mapping && mapping->kind == MAPPING_PERIPHERAL ? &core->instances[mapping->value] : NULL;
    if (instance && write_peripheral(instance, address, size, value, transfer.alias)) {
        if (is_hooked(core, address)) call_write_hook(core, address, size, value);
        return true;
    }
    return write_register(core, address, size, merged(stored(core, address, size), &transfer));
}

static uint32_t read_flash_alias(Core *core, uint32_t address, uint32_t offset, uint32_t size) {
    Status *status = &core->state.status;
    if (address < NULL_REACH && !status->null_reader) {
        status->null_address = offset;
        status->null_reader = status->block;
    }
    return stored(core, core->setup.flash_start + offset, size);
}

static bool read_mapped(Core *core, const Mapping *mapping, uint32_t address, uint32_t size,
                        uint32_t *value) {
    const uint32_t offset = address - mapping->base;
    bool may_be_awaited = mapping->kind == MAPPING_UNMODELLED;
    switch ((MappingKind)mapping->kind) {
    case MAPPING_PERIPHERAL:
        if (read_peripheral(&core->instances[mapping->value], address, size, value)) return true;
        may_be_awaited = true;
        break;
    case MAPPING_SYSTEM: *value = system_read(core, address, size); return true;
    case MAPPING_CLINT: *value = clint_read(core, offset, mapping->value); return true;
    case MAPPING_PLIC: *value = plic_read(core, offset); return true;
    case MAPPING_BIT_BAND: return access_bit(core, mapping, address, value, false);
    case MAPPING_FLASH_ALIAS: *value = read_flash_alias(core, address, offset, size); return true;
    case MAPPING_ATOMIC_ALIAS: return read_register(core, address & ~(uint32_t)ALIAS_BITS, size, value);
    case MAPPING_CLOCK:
    case MAPPING_CLOCK_HIGH:
        *value = half(scale(read_clock(core), mapping->value, core->setup.hertz),
                      mapping->kind == MAPPING_CLOCK_HIGH ? 4 : 0);
        return true;
    case MAPPING_CONSTANT:
    case MAPPING_UNMODELLED:
    case MAPPING_SETTING:
    case MAPPING_RESET: break;
    }
    if (!core->exit) core->state.status.last_register = address;
    if (may_be_awaited && !is_hooked(core, address)) note_unmodelled_read(core, address);
    *value = mapping->kind == MAPPING_CONSTANT ? mapping->value >> 8 * offset : stored(core, address, size);
    return true;
}

static bool write_mapped(Core *core, const Mapping *mapping, uint32_t address, uint32_t size,
                         uint32_t value) {
    const uint32_t offset = address - mapping->base;
    switch ((MappingKind)mapping->kind) {
    case MAPPING_PERIPHERAL:
        if (write_peripheral(&core->instances[mapping->value], address, size, value, ALIAS_NONE)) return true;
        note_unmodelled_write(core, address);
        break;
    case MAPPING_SYSTEM: system_write(core, address, size, value); return true;
    case MAPPING_CLINT: clint_write(core, offset, mapping->value, value); return true;
    case MAPPING_PLIC: plic_write(core, offset, value); return true;
    case MAPPING_BIT_BAND: return access_bit(core, mapping, address, &value, true);
    case MAPPING_ATOMIC_ALIAS: return write_through_alias(core, address, size, value);
    case MAPPING_FLASH_ALIAS: return false;
    case MAPPING_RESET:
        if (value == mapping->value) request_restart(core, RESET_SOFTWARE, NULL, 0);
        break;
    case MAPPING_UNMODELLED: note_unmodelled_write(core, address); break;
    case MAPPING_SETTING: break;
    case MAPPING_CONSTANT:
    case MAPPING_CLOCK:
    case MAPPING_CLOCK_HIGH: return true;
    }
    store(core, address, size, value);
    return true;
}

// These two are false where the board has no register. A hook makes one, and may answer differently each
// time.
static bool read_register(Core *core, uint32_t address, uint32_t size, uint32_t *value) {
    const Mapping *mapping = find_mapping(core, address);
    if (!is_hooked(core, address)) return mapping && read_mapped(core, mapping, address, size, value);
    if (!mapping || !read_mapped(core, mapping, address, size, value)) *value = stored(core, address, size);
    core->idle_loop.anchor = NOWHERE;
    *value = core->controls.hook(address, size, *value, false);
    return true;
}

static bool write_register(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    if (is_hooked(core, address)) {
        call_write_hook(core, address, size, value);
        if (!find_mapping(core, address)) return write_memory(core, address, &value, size);
    }
    const Mapping *mapping = find_mapping(core, address);
    return mapping && write_mapped(core, mapping, address, size, value);
}

// Unicorn works out the PC of the access only when it is stopped there.
void trap_in_access(Core *core, TrapKind kind, uint32_t address) {
    trap(core, kind, address);
    core->trap_lacks_pc = true;
    core->setup.unicorn.emu_stop(core->setup.engine);
}

// After a trap or a reset, Unicorn may finish the block. What it does there must have no effect.
static bool has_ended(const Core *core) {
    return core->exit == EXIT_TRAP || core->exit == EXIT_RESET;
}

// The peripheral of the last access, if this one is for it too. A UART's driver spends most of its time here.
static inline Instance *same_peripheral(Core *core, uint32_t address) {
    const Mapping *last = core->last_mapping;
    const bool is_same =
        last && last->kind == MAPPING_PERIPHERAL && address - last->start <= last->last - last->start;
    return is_same && !core->controls.hooked_count ? &core->instances[last->value] : NULL;
}

uint64_t core_on_register_read(void *engine, uint64_t offset, unsigned size, Region *region) {
    (void)engine;
    Core *core = region->core;
    const uint32_t address = region->start + (uint32_t)offset;
    uint32_t value = 0;
    if (has_ended(core)) return 0;
    Instance *instance = same_peripheral(core, address);
    if (size > 4) size = 4;
    if (instance && read_peripheral(instance, address, size, &value)) return value;
    if (!read_register(core, address, size, &value)) trap_in_access(core, TRAP_READ, address);
    return value;
}

void core_on_register_write(void *engine, uint64_t offset, unsigned size, uint64_t value, Region *region) {
    (void)engine;
    Core *core = region->core;
    const uint32_t address = region->start + (uint32_t)offset;
    if (has_ended(core)) return;
    Instance *instance = same_peripheral(core, address);
    if (size > 4) size = 4;
    if (instance && write_peripheral(instance, address, size, (uint32_t)value, ALIAS_NONE)) return;
    if (!write_register(core, address, size, (uint32_t)value)) trap_in_access(core, TRAP_WRITE, address);
}

bool bus_read(Peripheral *self, uint32_t address, uint32_t size, uint32_t *value) {
    Core *core = instance_of(self)->core;
    const Region *region = find_region(core, address);
    *value = 0;
    if (region && region->registers) return read_register(core, address, size, value);
    undo_raw_store(core);
    return read_memory(core, address, value, size);
}

bool bus_write(Peripheral *self, uint32_t address, uint32_t size, uint32_t value) {
    Core *core = instance_of(self)->core;
    const Region *region = find_region(core, address);
    if (region && region->registers) return write_register(core, address, size, value);
    return write_memory(core, address, &value, size) || offer_flash_store(core, address, size, value);
}

uint32_t bus_setting(const Peripheral *self, uint32_t address) {
    return stored(instance_of(self)->core, address, 4);
}

void bus_set(Peripheral *self, uint32_t address, uint32_t value) {
    store(instance_of(self)->core, address, 4, value);
}

void bus_reset(Peripheral *self, uint32_t start) {
    Core *core = instance_of(self)->core;
    for (Instance *each = core->instances; each < core->instances + core->instance_count; each++) {
        const Model *model = each->model;
        if (each->peripheral.start != start) continue;
        memset((uint8_t *)each->peripheral.state + model->kept_size, 0, model->state_size - model->kept_size);
        for (uint32_t output = 0; output < model->outputs; output++)
            output_set(&each->peripheral, output, false);
        if (model->reset) model->reset(&each->peripheral, RESET_SOFTWARE);
    }
}

void rom_fill(Peripheral *self, uint32_t address, const void *bytes, uint32_t size, bool is_code) {
    Core *core = instance_of(self)->core;
    const Region *region = find_region(core, address);
    const uint32_t last = address + size - 1;
    if (!region || !(core_page_flags(core, address) & PAGE_READ_ONLY) || last > region->last) return;
    memcpy(region->bytes + (address - region->start), bytes, size);
    if (is_code)
        core_flag_pages(core, address & ~(core->setup.page_size - 1), last,
                        PAGE_MAY_EXECUTE | PAGE_PROGRAMMED);
}

DmaRequest bus_dma_request(Peripheral *self, uint32_t address, bool is_write) {
    Core *core = instance_of(self)->core;
    const Mapping *mapping = find_mapping(core, address);
    Instance *instance =
        mapping && mapping->kind == MAPPING_PERIPHERAL ? &core->instances[mapping->value] : NULL;
    if (!instance || !instance->model->requests_dma) return DMA_NOT_MODELLED;
    const uint32_t offset = (address - instance->peripheral.start) & ~3u;
    return instance->model->requests_dma(&instance->peripheral, offset, is_write) ? DMA_REQUESTED
                                                                                  : DMA_NOT_REQUESTED;
}
