// Enforces the MPU, and the privilege that the system control space asks for: "Armv7-M Architecture Reference
// Manual", DDI 0403, sections B3.1.1 and B3.5.
//
// Unicorn has a TLB for each privilege, and we fill it. A page gets the rights that hold for all of it, and
// accesses with those cost nothing. For any other access the page is sent to a mirror of the address space,
// which is made of callbacks. They judge each access by the registers as they are then, and carry it out.
//
// The TLB must be flushed when the MPU takes away a right that a page was given. That right is then withheld
// for good, so an RTOS that moves a guard from stack to stack causes one flush for each, and no more.
//
// It leaves out two things on a page that is guarded only in part: a fetch is judged only where the page is
// first entered, and code that is rewritten there is not translated again.
#include <string.h>

#include "internal.h"

enum { PRIVILEGED_SHIFT = 3 };  // a page's rights are those without privilege, and above them those with it

static uint32_t page_rights(const Core *core, uint32_t page, bool privileged) {
    uint32_t rights = ALL_RIGHTS;
    for (uint32_t offset = 0; offset < core->setup.page_size; offset += MPU_GRANULE)
        rights &= mpu_rights(core, &core->guards.mpu, page + offset, privileged);
    return rights;
}

static GuardedPage *find_page(Guards *guards, uint32_t address) {
    for (uint32_t index = 0; index < guards->count; index++)
        if (guards->pages[index].address == address) return &guards->pages[index];
    if (guards->count == MAX_GUARDED_PAGES) return NULL;
    guards->pages[guards->count] = (GuardedPage){.address = address};
    return &guards->pages[guards->count++];
}

// The rights with which a page may be entered into the TLB for the code that is running.
uint32_t grant_rights(Core *core, uint32_t address) {
    if (core->setup.riscv) return ALL_RIGHTS;
    if (is_system_control(address)) return is_privileged(core) ? ALL_RIGHTS : 0;
    if (!core->guards.is_in_use) return ALL_RIGHTS;
    GuardedPage *page = find_page(&core->guards, address);
    if (!page) return 0;
    const bool privileged = is_privileged(core);
    const uint32_t shift = privileged ? PRIVILEGED_SHIFT : 0;
    const uint32_t rights = page_rights(core, address, privileged) & ~(uint32_t)(page->withheld >> shift);
    page->granted |= (uint8_t)(rights << shift);
    return rights;
}

static void review_span(Core *core, Span span) {
    Guards *guards = &core->guards;
    for (GuardedPage *page = guards->pages; page < guards->pages + guards->count; page++) {
        const uint64_t end = (uint64_t)page->address + core->setup.page_size;
        if (page->address >= span.end || end <= span.start || !page->granted) continue;
        const uint32_t rights = page_rights(core, page->address, false) |
                                page_rights(core, page->address, true) << PRIVILEGED_SHIFT;
        if (page->granted & ~rights) guards->must_flush = true;
        page->withheld |= page->granted & (uint8_t)~rights;
        page->granted &= (uint8_t)rights;
    }
}

// While the MPU is on, after anything that may have changed it.
void review_pages(Core *core) {
    Guards *guards = &core->guards;
    const Mpu *mpu = &core->state.devices.mpu;
    if (!core->setup.enforces_mpu || !memcmp(mpu, &guards->mpu, offsetof(Mpu, selected))) return;
    const Mpu old = guards->mpu;
    guards->mpu = *mpu;
    if (!guards->is_in_use) guards->is_in_use = guards->must_flush = true;  // no grant has been noted so far
    if (old.control != mpu->control) review_span(core, (Span){0, 1ull << 32});
    for (uint32_t index = 0; index < MPU_REGIONS; index++) {
        if (!memcmp(&old.regions[index], &mpu->regions[index], sizeof(MpuRegion))) continue;
        review_span(core, mpu_span(core, old.regions[index]));
        review_span(core, mpu_span(core, mpu->regions[index]));
    }
}

void flush_pages(Core *core) {
    core->guards.must_flush = false;
    flush_tlb(core);
}

// After a trap or a reset Unicorn may finish the block, and what it does there must have no effect.
static bool may_access(Core *core, uint32_t address, uint32_t right) {
    if (core->exit == EXIT_TRAP || core->exit == EXIT_RESET) return false;
    if (is_system_control(address) && !is_privileged(core) && !is_open_to_all(core, address))
        trap_in_access(core, TRAP_UNPRIVILEGED, address);
    else if (!mpu_allows(core, address, right))
        trap_in_access(core, right == MAY_READ ? TRAP_MPU_READ : TRAP_MPU_WRITE, address);
    return core->exit != EXIT_TRAP;
}

uint64_t core_on_guarded_read(void *engine, uint64_t offset, unsigned size, Core *core) {
    const uint32_t address = (uint32_t)offset;
    Region *region = find_region(core, address);
    uint64_t value = 0;
    if (!may_access(core, address, MAY_READ)) return 0;
    if (region && region->registers)
        return core_on_register_read(engine, address - region->start, size, region);
    if (!read_memory(core, address, &value, size)) trap_in_access(core, TRAP_READ, address);
    return value;
}

void core_on_guarded_write(void *engine, uint64_t offset, unsigned size, uint64_t value, Core *core) {
    const uint32_t address = (uint32_t)offset;
    Region *region = find_region(core, address);
    if (!may_access(core, address, MAY_WRITE)) return;
    if (region && region->registers)
        core_on_register_write(engine, address - region->start, size, value, region);
    else if (!write_memory(core, address, &value, size) &&
             !offer_flash_store(core, address, size, (uint32_t)value))
        trap_in_access(core, region ? TRAP_READ_ONLY : TRAP_WRITE, address);
}
