// Flash, RAM and the stored values of registers, with a list of the pages that were written.
//
// We fill Unicorn's TLB ourselves. A page is entered without the right to write until its first write, which
// tells us of it at no further cost, and without the right to execute until its first fetch, since Unicorn
// takes a slow path for every store to an executable page. A restore never flushes the TLB, which would grow
// each time, so a page stays on the list once it is there.
#include <stdlib.h>
#include <string.h>

#include "internal.h"

// Unicorn's numbers.
enum { ACCESS_WRITE = 17, ACCESS_FETCH = 18, READ_UNMAPPED = 19, WRITE_UNMAPPED = 20, WRITE_PROTECTED = 22 };
enum { FORGET_CODE = 1 << 30 | 2 << 26 | 9, FLUSH_TLB = 1 << 30 | 11 };

Region *core_add_region(Core *core, uint32_t start, uint32_t last, uint8_t *bytes, bool registers) {
    Region *region = calloc(1, sizeof *region + (last - start) / core->setup.page_size + 1);
    if (!region) return NULL;
    *region = (Region){core, NULL, start, last, registers, bytes};
    Region **end = &core->regions;
    while (*end) end = &(*end)->next;
    return *end = region;
}

Region *find_region(const Core *core, uint32_t address) {
    Region *region = core->regions;
    while (region && (address < region->start || address > region->last)) region = region->next;
    return region;
}

static uint8_t *page_flags(Region *region, uint32_t address) {
    return &region->flags[(address - region->start) >> __builtin_ctz(region->core->setup.page_size)];
}

uint32_t core_page_flags(Core *core, uint32_t address) {
    Region *region = find_region(core, address);
    return region ? *page_flags(region, address) : 0;
}

bool is_in_code(const Core *core, uint32_t address) {
    Region *region = find_region(core, address);
    return region && *page_flags(region, address) & PAGE_MAY_EXECUTE;
}

void core_flag_pages(Core *core, uint32_t start, uint32_t last, uint32_t flags) {
    for (uint64_t address = start; address <= last; address += core->setup.page_size) {
        Region *region = find_region(core, (uint32_t)address);
        if (region) *page_flags(region, (uint32_t)address) |= (uint8_t)flags;
    }
}

static bool note_write(Core *core, Region *region, uint32_t address) {
    const uint32_t size = core->setup.page_size, page = address & ~(size - 1);
    uint8_t *flags = page_flags(region, page), *bytes = region->bytes + (page - region->start);
    if (*flags & PAGE_WRITTEN) return true;
    if (core->written_count == core->written_capacity) {
        const uint32_t capacity = 2 * core->written_capacity + 64;
        WrittenPage *larger = realloc(core->written, capacity * sizeof *larger);
        if (larger) core->written = larger, core->written_capacity = capacity;
    }
    uint8_t *copies = core->written_count < core->written_capacity ? malloc(2 * size) : NULL;
    if (!copies) {
        leave(core, EXIT_NO_MEMORY);
        return false;
    }
    memcpy(copies, bytes, size);
    core->written[core->written_count++] =
        (WrittenPage){page, region->registers, bytes, flags, copies, copies + size};
    *flags |= PAGE_WRITTEN;
    return true;
}

static uint32_t within_page(const Core *core, uint32_t address, uint32_t size) {
    return (uint32_t)earlier(size, core->setup.page_size - (address & (core->setup.page_size - 1)));
}

void forget_code(const Core *core, uint32_t address, uint32_t size) {
    for (uint32_t done = 0, part; done < size; done += part) {
        const uint64_t at = address + done;
        Region *region = find_region(core, address + done);
        part = within_page(core, address + done, size - done);
        if (region && *page_flags(region, address + done) & PAGE_EXECUTED)
            core->setup.unicorn.ctl(core->setup.engine, FORGET_CODE, at, at + part);
    }
}

void flush_tlb(const Core *core) {
    core->setup.unicorn.ctl(core->setup.engine, FLUSH_TLB);
}

// Unicorn stores the IT state for a hook on memory to see, but the code that it returns to counts on that
// being clear, and the instructions after the block would run as part of it.
void forget_it_state(const Core *core) {
    if (!core->setup.riscv && get_register(core, ARM_EPSR) & XPSR_IT)
        set_register(core, ARM_EPSR, XPSR_THUMB);
}

// Unicorn also looks a page up to forget its code, and then nothing is fetched.
static bool may_fetch(Core *core, uint32_t page, const uint8_t *flags, uint32_t rights) {
    const uint32_t pc = program_counter(core);  // an instruction may reach into the next page
    const uint32_t address = pc - page < core->setup.page_size ? pc : page;
    if (!flags || !(*flags & PAGE_MAY_EXECUTE)) trap(core, TRAP_JUMP, address);
    else if (rights & MAY_EXECUTE || !core->is_executing || mpu_allows(core, address, MAY_EXECUTE))
        return true;
    else trap(core, TRAP_MPU_FETCH, address);
    return false;
}

bool core_on_tlb_miss(void *engine, uint64_t wide_address, int access, TlbEntry *entry, Core *core) {
    (void)engine;
    const uint32_t address = (uint32_t)wide_address;
    Region *region = find_region(core, address);
    uint8_t *flags = region && !region->registers ? page_flags(region, address) : NULL;
    uint32_t rights = grant_rights(core, address);
    if (access == ACCESS_FETCH) {
        if (!may_fetch(core, address, flags, rights)) return false;
        *flags |= PAGE_EXECUTED;
        rights |= MAY_EXECUTE;
    } else {
        forget_it_state(core);
        if (!(rights & (access == ACCESS_WRITE ? MAY_WRITE : MAY_READ))) {
            *entry = (TlbEntry){GUARDED_MIRROR + address, MAY_READ | MAY_WRITE};
            return true;
        }
    }
    if (access == ACCESS_WRITE && flags && !(*flags & PAGE_READ_ONLY) && !note_write(core, region, address))
        return false;
    // An access that must fail is let through to core_on_bad_access, which is told the exact address.
    *entry = (TlbEntry){wide_address, MAY_READ};
    if (!flags || *flags & (PAGE_WRITTEN | PAGE_READ_ONLY)) entry->permissions |= MAY_WRITE;
    if (flags && *flags & PAGE_EXECUTED) entry->permissions |= MAY_EXECUTE;
    entry->permissions &= rights;
    return true;
}

bool core_on_bad_access(void *engine, int access, uint64_t address, int size, int64_t value, Core *core) {
    (void)engine;
    if (access == WRITE_PROTECTED && !core->exit &&
        take_raw_store(core, (uint32_t)address, (uint32_t)size, (uint64_t)value)) {
        forget_it_state(core);
        return true;
    }
    const TrapKind kind = access == READ_UNMAPPED     ? TRAP_READ
                          : access == WRITE_UNMAPPED  ? TRAP_WRITE
                          : access == WRITE_PROTECTED ? TRAP_READ_ONLY
                                                      : TRAP_JUMP;
    trap(core, kind, (uint32_t)address);
    return false;
}

bool read_memory(const Core *core, uint32_t address, void *bytes, uint32_t size) {
    for (uint32_t done = 0, part; done < size; done += part) {
        const Region *region = find_region(core, address + done);
        if (!region || !region->bytes) return false;
        part = within_page(core, address + done, size - done);
        memcpy((uint8_t *)bytes + done, region->bytes + (address + done - region->start), part);
    }
    return true;
}

static bool write_pages(Core *core, uint32_t address, const uint8_t *bytes, uint32_t size, uint8_t refused) {
    for (uint32_t done = 0, part; done < size; done += part) {
        const uint32_t at = address + done;
        Region *region = find_region(core, at);
        if (!region || !region->bytes || *page_flags(region, at) & refused || !note_write(core, region, at))
            return false;
        part = within_page(core, at, size - done);
        memmove(region->bytes + (at - region->start), bytes + done, part);
    }
    return true;
}

bool write_memory(Core *core, uint32_t address, const void *bytes, uint32_t size) {
    return write_pages(core, address, bytes, size, PAGE_READ_ONLY);
}

// To flash too. This may be a callback, in which the running block must stay, so translations are kept.
void overwrite(Core *core, uint32_t address, const void *bytes, uint32_t size) {
    write_pages(core, address, bytes, size, 0);
}

// As a debugger writes.
bool core_write(Core *core, uint32_t address, const uint8_t *bytes, uint32_t size) {
    const bool is_written = write_pages(core, address, bytes, size, 0);
    forget_code(core, address, size);
    return is_written;
}

// Every host that Unicorn has a wheel for is little-endian, like the firmware.
uint32_t stored(const Core *core, uint32_t address, uint32_t size) {
    uint32_t value = 0;
    read_memory(core, address, &value, size);
    return value;
}

void store(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    write_memory(core, address, &value, size);
}

void remember_memory(Core *core) {
    core->remembered_pages = core->written_count;
    for (uint32_t index = 0; index < core->written_count; index++)
        memcpy(core->written[index].earlier, core->written[index].bytes, core->setup.page_size);
}

bool memory_is_unchanged(const Core *core) {
    for (uint32_t index = 0; index < core->written_count; index++) {
        const WrittenPage *page = &core->written[index];
        if (memcmp(index < core->remembered_pages ? page->earlier : page->original, page->bytes,
                   core->setup.page_size))
            return false;
    }
    return true;
}

void clear_registers(Core *core) {
    for (uint32_t index = 0; index < core->written_count; index++)
        if (core->written[index].registers) memset(core->written[index].bytes, 0, core->setup.page_size);
}

// Memory as it is now becomes what snapshots differ from. Earlier snapshots are then void. Call it once.
void core_forget_writes(Core *core) {
    uint32_t kept = 0;
    core->forgotten = malloc((core->written_count + 1) * sizeof *core->forgotten);
    if (!core->forgotten) return;
    for (uint32_t index = 0; index < core->written_count; index++) {
        const WrittenPage page = core->written[index];
        if (page.registers) {  // a reset must find them
            core->written[kept++] = page;
        } else {
            *page.flags &= (uint8_t)~PAGE_WRITTEN;
            core->forgotten[core->forgotten_count++] = page;
        }
    }
    core->written_count = kept;
    flush_tlb(core);
}

// After the restore of a snapshot from before the firmware ran: undoes what has been forgotten, too.
void core_restore_first_memory(Core *core) {
    const uint32_t size = core->setup.page_size;
    for (const WrittenPage *page = core->forgotten; page < core->forgotten + core->forgotten_count; page++)
        core_write(core, page->address, page->original, size);
}

void free_memory(Core *core) {
    for (uint32_t index = 0; index < core->forgotten_count; index++) free(core->forgotten[index].original);
    free(core->forgotten);
    for (uint32_t index = 0; index < core->written_count; index++) free(core->written[index].original);
    free(core->written);
    for (Region *region = core->regions, *next; region; region = next) {
        next = region->next;
        free(region);
    }
}
