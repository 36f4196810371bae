// What the files for a Cortex-M's faults and system registers share. Only internal.h includes it.
#pragma once

#include "core.h"

#define SYSTEM_CONTROL_SPACE 0xe000e000u
#define GUARDED_MIRROR (1ull << 32)  // where Unicorn has the callbacks of guarded_pages.c

enum { CORTEX_M0 = 0xc20, CORTEX_M3 = 0xc23, CORTEX_M7 = 0xc27, CORTEX_M33 = 0xd21 };  // in CPUID
enum { CCR_UNALIGN_TRP = 8, CCR_DIV_0_TRP = 16, CPACR_FPU_PRIVILEGED = 1 << 20, MPU_ENABLE = 1 };
enum { MAY_READ = 1, MAY_WRITE = 2, MAY_EXECUTE = 4, ALL_RIGHTS = 7 };  // as Unicorn numbers them
enum { MPU_REGIONS = 16, MPU_GRANULE = 32, MAX_GUARDED_PAGES = 2048, MAX_CHECKS = 256 };
enum { SOURCE_UNKNOWN = 1 << 15 };  // beside a bit for each register

typedef struct {
    uint32_t ccr, shcsr, cpacr, fpccr, fpdscr;
    bool has_set_cpacr;
} SystemControl;

typedef struct {
    uint32_t base, attributes;  // RBAR, and RASR or RLAR
} MpuRegion;

typedef struct {
    MpuRegion regions[MPU_REGIONS];
    uint32_t control;
    uint32_t selected;  // last, as it has no bearing on rights
} Mpu;

typedef struct {
    uint64_t start, end;
} Span;

typedef struct {
    uint32_t address;
    uint8_t granted, withheld;
} GuardedPage;

// What the TLB may hold. No snapshot has it.
typedef struct {
    bool is_in_use, must_flush;
    uint32_t count;
    Mpu mpu;  // as it last was while it was on
    GuardedPage pages[MAX_GUARDED_PAGES];
} Guards;

// The instructions that are checked for a fault before they run. No snapshot has them.
typedef struct {
    bool settings_changed, is_stale;  // stale: Unicorn's hooks are behind
    bool everywhere, is_watched;      // the two reasons for a hook on all instructions
    bool has_exclusives, has_replaced_code;
    uint32_t count, hooked;
    uint32_t addresses[MAX_CHECKS];
    size_t hooks[MAX_CHECKS], hook_on_all;
    bool may_be_listed[1 << 14];  // by the low bits of an address
} Checks;

// The memory that a Thumb instruction reads or writes.
typedef struct {
    uint8_t size;  // of each part; 0 if there is no access
    uint8_t base, index, shift;
    bool has_index, is_store, must_align, is_exclusive;
    uint32_t offset;
} Operand;

typedef struct {
    uint16_t of[16];
    uint32_t conditional;  // instructions that are left of an IT block
} Sources;

static inline bool is_system_control(uint32_t address) {
    return address - SYSTEM_CONTROL_SPACE < 0x1000;
}

// alignment.c
void start_sources(Sources *sources);
void assign_sources(Sources *sources, uint32_t number, uint32_t set);
void follow_sources(const Core *core, Sources *sources, uint32_t pc, uint32_t instruction);

// checks.c
void describe_checks(Core *core, Block *block);
bool prepare_block(Core *core, Block *block);
void check_instruction(Core *core, uint32_t pc);
void choose_checked_blocks(Core *core);
bool follow_settings(Core *core);
void update_checks(Core *core);

// system_control.c
void system_control_reset(Core *core);
bool system_control_read(Core *core, uint32_t offset, uint32_t *value);
void system_control_write(Core *core, uint32_t offset, uint32_t value);
bool is_open_to_all(const Core *core, uint32_t address);

// mpu.c
uint32_t mpu_read(Core *core, uint32_t offset);
void mpu_write(Core *core, uint32_t offset, uint32_t value);
Span mpu_span(const Core *core, MpuRegion region);
uint32_t mpu_rights(const Core *core, const Mpu *mpu, uint32_t address, bool privileged);
bool mpu_allows(Core *core, uint32_t address, uint32_t right);

// guarded_pages.c
uint32_t grant_rights(Core *core, uint32_t address);
void review_pages(Core *core);
void flush_pages(Core *core);

// accesses.c
Operand thumb_operand(uint32_t instruction);
uint32_t operand_address(const Core *core, Operand operand);
