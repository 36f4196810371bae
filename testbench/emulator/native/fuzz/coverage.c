// The table of blocks, with how often each has run, and the counts of the edges between them.
#include <string.h>

#include "internal.h"

enum { MRET = 0x30200073, OPCODE_SYSTEM = 0x73 };

static uint32_t thumb_flags(uint32_t instruction) {
    const bool cps = (instruction & 0xffe0) == 0xb660, msr = (instruction & 0xd000ffe0) == 0x8000f380;
    return cps || msr ? BLOCK_UNMASKS : 0;
}

static uint32_t riscv_flags(uint32_t instruction) {
    if ((instruction & 0x7f) != OPCODE_SYSTEM) return 0;
    if (instruction == MRET) return BLOCK_RETURNS;
    const uint32_t csr = instruction >> 20 & ~0x82u;  // without the bits for the upper half and for instret
    return (instruction & 0x3000) && (csr == 0xb00 || csr == 0xc00) ? BLOCK_READS_COUNTER : BLOCK_UNMASKS;
}

static void describe(Core *core, Block *block, uint32_t address, uint32_t size) {
    uint32_t flags = BLOCK_NEW | BLOCK_FOREGROUND, instructions = 0, offset = 0;
    do {
        const uint32_t low = stored(core, address + offset, 2);
        const bool wide = core->setup.riscv ? (low & 3) == 3 : low >= 0xe800;
        const uint32_t instruction = wide ? low | stored(core, address + offset + 2, 2) << 16 : low;
        flags |= core->setup.riscv ? riscv_flags(instruction) : thumb_flags(instruction);
        offset += wide ? 4 : 2;
        instructions++;
    } while (offset < size);
    for (uint32_t index = 0; index < core->breakpoint_count; index++)
        if (core->breakpoints[index] == address) flags |= BLOCK_BREAKPOINT;
    *block = (Block){address, (uint16_t)size, (uint16_t)instructions, 0, 0, flags};
    describe_stack_effects(core, block);
    if (!core->setup.riscv) describe_checks(core, block);
}

Block *find_block(Core *core, uint32_t address, uint32_t size) {
    Coverage *coverage = core->coverage;
    uint32_t slot = block_slot(address);
    for (; coverage->blocks[slot].instructions; slot = (slot + 1) % BLOCK_SLOTS) {
        Block *block = &coverage->blocks[slot];
        if (block->address == address && block->size == size) return block;
    }
    // These still run, but are not recorded.
    const bool is_split = address && address == core->state.preemption.split_at;
    if (is_split || coverage->used_count >= BLOCK_SLOTS / 8 * 7) {
        describe(core, &coverage->spare, address, size);
        coverage->spare.flags &= ~BLOCK_NEW;
        return &coverage->spare;
    }
    coverage->used[coverage->used_count++] = slot;
    describe(core, &coverage->blocks[slot], address, size);
    return &coverage->blocks[slot];
}

// Experiments, which are undone afterwards, count in a table of their own that starts empty.
void core_use_scratch_coverage(Core *core, bool scratch) {
    Coverage *coverage = core->coverage = scratch ? &core->scratch : &core->kept;
    if (!scratch) return;
    for (uint32_t index = 0; index < coverage->used_count; index++)
        coverage->blocks[coverage->used[index]] = (Block){0};
    coverage->used_count = 0;
}

// With no array, only says how large it must be.
uint32_t core_block_counts(Core *core, BlockCount *counts) {
    const Coverage *coverage = core->coverage;
    for (uint32_t index = 0; counts && index < coverage->used_count; index++) {
        const Block *block = &coverage->blocks[coverage->used[index]];
        counts[index] = (BlockCount){block->count, block->address, block->size};
    }
    return coverage->used_count;
}

// A bit for each class of counts: 1, 2, 3, 4-7, 8-15, 16-31, 32-127, and more.
static uint8_t count_class(uint8_t count) {
    static const uint8_t limits[] = {1, 2, 3, 7, 15, 31, 127};
    unsigned class = 0;
    while (class < sizeof limits && count > limits[class]) class ++;
    return (uint8_t)(1u << class);
}

// How many edges have had a count of a new class since the last call. The counts then start again.
uint32_t core_new_edges(Core *core) {
    uint8_t *edges = core->kept.edges;
    uint32_t fresh = 0;
    for (uint32_t start = 0; start < EDGES; start += sizeof(uint64_t)) {
        uint64_t any;
        memcpy(&any, edges + start, sizeof any);
        for (uint32_t edge = start; any && edge < start + sizeof any; edge++) {
            if (!edges[edge]) continue;
            const uint8_t class = count_class(edges[edge]);
            fresh += !(core->edges_seen[edge] & class);
            core->controls.edges_reached += !core->edges_seen[edge];
            core->edges_seen[edge] |= class;
            edges[edge] = 0;
        }
    }
    return fresh;
}

// Like `core_new_edges`, for a run that stopped. Its edges stay new to the runs that do not.
bool core_new_stopped_edges(Core *core) {
    uint8_t *edges = core->kept.edges;
    bool fresh = false;
    for (uint32_t edge = 0; edge < EDGES; edge++) {
        fresh |= edges[edge] && !core->edges_seen[edge] && !core->edges_stopped[edge];
        core->edges_stopped[edge] |= edges[edge] != 0;
    }
    memset(edges, 0, EDGES);
    return fresh;
}

static bool list_breakpoint(Core *core, uint32_t address, bool set) {
    for (uint32_t index = 0; index < core->breakpoint_count; index++)
        if (core->breakpoints[index] == address)
            core->breakpoints[index] = core->breakpoints[--core->breakpoint_count];
    if (set && core->breakpoint_count == MAX_BREAKPOINTS) return false;
    if (set) core->breakpoints[core->breakpoint_count++] = address;
    return true;
}

// Marks the blocks that start at `address`. False if there are too many breakpoints.
bool core_mark(Core *core, uint32_t address, uint32_t mark, bool set) {
    if (mark == MARK_BREAKPOINT && !list_breakpoint(core, address, set)) return false;
    if (mark == MARK_BREAKPOINT) core->checks.has_replaced_code = true;
    const uint32_t flag = mark == MARK_BREAKPOINT ? BLOCK_BREAKPOINT : BLOCK_FOREGROUND;
    const bool flagged = mark == MARK_BREAKPOINT ? set : !set;
    Block *blocks = core->coverage->blocks;
    for (uint32_t slot = block_slot(address); blocks[slot].instructions; slot = (slot + 1) % BLOCK_SLOTS)
        if (blocks[slot].address == address)
            blocks[slot].flags = flagged ? blocks[slot].flags | flag : blocks[slot].flags & ~flag;
    return true;
}
