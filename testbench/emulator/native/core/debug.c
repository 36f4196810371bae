// Breakpoints, watchpoints and single steps for a debugger.
//
// To halt, a hook calls Python and does not return until the debugger resumes. Unicorn is never stopped and
// no block is cut short, so the clock and the interrupts are those of a run with no debugger.
#include <string.h>

#include "internal.h"

enum { WATCH_WRITE = 1, WATCH_READ = 2 };
enum { UNICORN_WRITE = 17, POLL_INTERVAL = 1 << 18 };

// Experiments are undone, and what Unicorn finishes after a stop has no effect.
static bool is_watching(const Debug *debug) {
    const Core *core = debug->core;
    return debug->active && core->coverage == &core->kept && !core->paused && core->exit != EXIT_TRAP;
}

// How many handlers are running. The core counts RV32's as left from the start of the block with its mret.
static uint32_t handler_depth(Core *core) {
    const Status *status = &core->state.status;
    if (!core->setup.riscv || status->depth || !status->block_size) return status->depth;
    return (find_block(core, status->block, status->block_size)->flags & BLOCK_RETURNS) != 0;
}

EXPORT void debug_step(Debug *debug, uint32_t steps) {
    debug->steps = steps;
    debug->step_depth = handler_depth(debug->core);
}

// Of the block that started at `address` before there was a debugger, and of which `size` bytes are a part.
static uint32_t whole_size(const Core *core, uint32_t address, uint32_t size) {
    const Block *blocks = core->kept.blocks;
    uint32_t whole = UINT32_MAX;
    for (uint32_t slot = block_slot(address); blocks[slot].instructions && whole != size;
         slot = (slot + 1) % BLOCK_SLOTS)
        if (blocks[slot].address == address && blocks[slot].size >= size)
            whole = (uint32_t)earlier(whole, blocks[slot].size);
    return whole == UINT32_MAX ? size : whole;
}

static void start_block(void *engine, Debug *debug, uint32_t address, uint32_t size) {
    const uint32_t whole = whole_size(debug->core, address, size);
    core_on_block(engine, address, whole, debug->core);
    debug->block_end = debug->core->paused ? NOWHERE : address + whole;
    debug->piece_end = debug->core->paused ? NOWHERE : address + size;
}

// Takes the place of core_on_block. Unicorn ends a block when its translation grows too long, which our hooks
// make happen sooner: after some 200 instructions. An interrupt would get in at that seam. So the core is
// told of the blocks as they were without a debugger, and not of the pieces that they now come in.
EXPORT void debug_on_block(void *engine, uint64_t address, uint32_t size, Debug *debug) {
    if (address == debug->piece_end && address < debug->block_end) debug->piece_end += size;
    else start_block(engine, debug, (uint32_t)address, size);
}

EXPORT void debug_on_instruction(void *engine, uint64_t address, uint32_t size, Debug *debug) {
    (void)size;
    if (address == debug->block_end && address < debug->piece_end)  // a piece can reach into the next block
        start_block(engine, debug, debug->block_end, debug->piece_end - debug->block_end);
    if (!is_watching(debug)) return;
    if (debug->steps && handler_depth(debug->core) <= debug->step_depth && !--debug->steps) {
        debug->halt(HALT_STEP, 0);
        return;
    }
    for (uint32_t index = 0; index < debug->breakpoint_count; index++) {
        if (debug->breakpoints[index] != address) continue;
        debug->halt(HALT_BREAKPOINT, 0);
        return;
    }
    if (++debug->executed % POLL_INTERVAL == 0) debug->halt(HALT_POLL, 0);
}

// It halts before the access, as gdb expects on both architectures: gdb then steps over the instruction.
EXPORT void debug_on_access(void *engine, int kind, uint64_t address, int size, int64_t value, Debug *debug) {
    (void)engine, (void)value;
    address %= GUARDED_MIRROR;
    const uint32_t access = kind == UNICORN_WRITE ? WATCH_WRITE : WATCH_READ;
    for (uint32_t index = 0; index < debug->watchpoint_count && is_watching(debug); index++) {
        const Watchpoint *watched = &debug->watchpoints[index];
        if (watched->accesses & access && address <= watched->last && address + size > watched->start) {
            debug->halt(HALT_WATCHPOINT, index);
            break;
        }
    }
    forget_it_state(debug->core);
}

static int do_not_stop(void *engine) {
    (void)engine;
    return 0;
}

// What the firmware would read from a peripheral's register. Whatever that read changes, such as a UART's
// flags, is put back. False if the board has no register there.
EXPORT bool debug_read_register(Debug *debug, uint32_t address, uint32_t size, uint32_t *value) {
    Core *core = debug->core;
    Region *region = find_region(core, address);
    if (!region || !region->registers) return false;
    uint8_t before[offsetof(Core, regions)];
    memcpy(before, core, sizeof before);
    core->is_delivering = true;  // so that no DMA controller acts on the read
    core->controls.outside = NULL;
    core->exit = EXIT_NONE;
    core->setup.unicorn.emu_stop = do_not_stop;
    *value = (uint32_t)core_on_register_read(NULL, address - region->start, size, region);
    const bool exists = core->exit != EXIT_TRAP;
    memcpy(core, before, sizeof before);
    return exists;
}

// With the effect that the firmware's own write would have.
EXPORT bool debug_write_register(Debug *debug, uint32_t address, uint32_t size, uint32_t value) {
    uint32_t old;
    if (!debug_read_register(debug, address, size, &old)) return false;
    Region *region = find_region(debug->core, address);
    core_on_register_write(NULL, address - region->start, size, value, region);
    return true;
}
