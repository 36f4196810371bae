// The MPU's registers and rules: "Armv7-M Architecture Reference Manual", DDI 0403, section B3.5, which
// Armv6-M shares, and "Armv8-M Architecture Reference Manual", DDI 0553, chapter B10. guarded_pages.c
// enforces them.
//
// It leaves out memory types and caching, and the second MPU of TrustZone. LDRT and STRT count as privileged
// in privileged code. MPU_TYPE says 8 regions, but 16 are kept for firmware that knows its chip to have them.
#include "internal.h"

// Offsets from MPU_TYPE. A pair of RBAR and RASR, or RLAR on Armv8-M, is followed by three aliases.
enum { TYPE = 0, CTRL = 4, RNR = 8, RBAR = 12 };
enum { HFNMIENA = 2, PRIVDEFENA = 4 };
enum { REGION_ENABLE = 1, RBAR_VALID = 16, RASR_XN = 1 << 28 };
enum { V8_XN = 1, V8_UNPRIVILEGED = 2, V8_READ_ONLY = 4 };
enum { STATED_REGIONS = 8, SMALLEST_WITH_SUBREGIONS = 256 };
#define PRIVATE_BUS 0xe0000000u
#define PRIVATE_BUS_SIZE 0x100000u

static MpuRegion *selected(Core *core, uint32_t offset) {
    Mpu *mpu = &core->state.devices.mpu;
    const uint32_t alias = (offset - RBAR) / 8;
    return &mpu->regions[is_armv8(core) && alias ? (mpu->selected & ~3u) + alias : mpu->selected];
}

uint32_t mpu_read(Core *core, uint32_t offset) {
    const Mpu *mpu = &core->state.devices.mpu;
    if (offset == TYPE) return STATED_REGIONS << 8;
    if (offset == CTRL) return mpu->control;
    if (offset == RNR) return mpu->selected;
    if ((offset - RBAR) % 8) return selected(core, offset)->attributes;
    return selected(core, offset)->base | (is_armv8(core) ? 0 : mpu->selected);
}

void mpu_write(Core *core, uint32_t offset, uint32_t value) {
    Mpu *mpu = &core->state.devices.mpu;
    if (offset == TYPE) return;
    if (offset == CTRL) {
        mpu->control = value & (MPU_ENABLE | HFNMIENA | PRIVDEFENA);
    } else if (offset == RNR) {
        mpu->selected = value % MPU_REGIONS;
    } else if ((offset - RBAR) % 8) {
        selected(core, offset)->attributes = value;
    } else if (is_armv8(core)) {
        selected(core, offset)->base = value;
    } else {
        if (value & RBAR_VALID) mpu->selected = value % MPU_REGIONS;
        selected(core, offset)->base = value & -MPU_GRANULE;
    }
}

// Empty if the region is off. The bits of a base that lie below the size are ignored.
Span mpu_span(const Core *core, MpuRegion region) {
    if (!(region.attributes & REGION_ENABLE)) return (Span){0, 0};
    if (is_armv8(core))
        return (Span){region.base & -MPU_GRANULE, (region.attributes | (MPU_GRANULE - 1)) + 1ull};
    const uint64_t size = 2ull << (region.attributes >> 1 & 31), start = region.base & -size;
    return (Span){start, size < MPU_GRANULE ? start : start + size};
}

static bool covers(const Core *core, MpuRegion region, uint32_t address) {
    const Span span = mpu_span(core, region);
    if (address < span.start || address >= span.end) return false;
    const uint64_t size = span.end - span.start;
    if (is_armv8(core) || size < SMALLEST_WITH_SUBREGIONS) return true;
    return !(region.attributes >> 8 >> (address - span.start) / (size / 8) & 1);
}

static uint32_t region_rights(const Core *core, MpuRegion region, bool privileged) {
    enum { R = MAY_READ | MAY_EXECUTE, RW = R | MAY_WRITE };
    static const uint8_t by_ap[2][8] = {{0, 0, R, RW, 0, 0, R, R}, {0, RW, RW, RW, 0, R, R, R}};
    if (!is_armv8(core))
        return by_ap[privileged][region.attributes >> 24 & 7] &
               (region.attributes & RASR_XN ? ~MAY_EXECUTE : RW);
    if (!privileged && !(region.base & V8_UNPRIVILEGED)) return 0;
    return (region.base & V8_READ_ONLY ? R : RW) & (region.base & V8_XN ? ~MAY_EXECUTE : RW);
}

// What `mpu` allows while it is on. Of regions that overlap the last counts, and on Armv8-M none.
uint32_t mpu_rights(const Core *core, const Mpu *mpu, uint32_t address, bool privileged) {
    const Setup *setup = &core->setup;
    if (address - PRIVATE_BUS < PRIVATE_BUS_SIZE || address - setup->shadow_start < setup->shadow_size)
        return ALL_RIGHTS;
    uint32_t rights = privileged && mpu->control & PRIVDEFENA ? ALL_RIGHTS : 0, hits = 0;
    for (const MpuRegion *region = mpu->regions; region < mpu->regions + MPU_REGIONS; region++) {
        if (!(region->attributes & REGION_ENABLE) || !covers(core, *region, address)) continue;
        rights = hits++ && is_armv8(core) ? 0 : region_rights(core, *region, privileged);
    }
    return rights;
}

// For the code that is running.
bool mpu_allows(Core *core, uint32_t address, uint32_t right) {
    const Mpu *mpu = &core->state.devices.mpu;
    if (!(mpu->control & MPU_ENABLE) || !core->setup.enforces_mpu) return true;
    if (mpu_rights(core, mpu, address, is_privileged(core)) & right) return true;
    return !(mpu->control & HFNMIENA) && nvic_is_above_faults(core);
}
