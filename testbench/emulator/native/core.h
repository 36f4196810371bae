// The emulator's native core, as Python sees it. native/__init__.py mirrors these declarations.
//
// Unicorn executes the instructions. The core supplies what a microcontroller has around them: interrupts,
// peripherals and one virtual clock. It links to neither Python nor Unicorn, and never reads the host's
// clock.
#pragma once

#include "model.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

enum { MAX_PERIPHERALS = 128, MAX_PORTS = 16, MAX_NESTING = 32, MAX_REGISTERS = 33 };

typedef struct Core Core;
typedef struct Region Region;

// Functions of the Unicorn library that Python has loaded.
typedef struct {
    int (*reg_read)(void *engine, int id, void *value);
    int (*reg_write)(void *engine, int id, const void *value);
    int (*emu_start)(void *engine, uint64_t begin, uint64_t until, uint64_t timeout, size_t count);
    int (*emu_stop)(void *engine);
    int (*context_save)(void *engine, void *context);
    int (*context_restore)(void *engine, const void *context);
    int (*ctl)(void *engine, int control, ...);
    int (*hook_add)(void *engine, size_t *hook, int type, void *callback, void *data, uint64_t first,
                    uint64_t last, ...);
    int (*hook_del)(void *engine, size_t hook);
} Unicorn;

typedef struct {
    Unicorn unicorn;
    void *engine, *context;
    uint32_t context_size, riscv, page_size;
    uint32_t cpuid, vector_table, priority_bits, systick_divider;
    uint32_t hertz;  // of the board, to which its counters are related
    uint32_t baud;
    uint32_t flash_start, flash_size, erased;
    uint32_t follows_bootloader, enforces_mpu;
    uint32_t shadow_start, shadow_size;       // a sanitizer's, of which the firmware's MPU knows nothing
    uint32_t exclusive_offset, fpccr_offset;  // in `context`
} Setup;

typedef struct {
    uint32_t model, start, settings[MAX_KEYS];
    int32_t interrupts[MAX_OUTPUTS];  // negative for an output that is not wired
} PeripheralSetup;

typedef enum {
    MAPPING_SETTING,     // reads back what was written
    MAPPING_UNMODELLED,  // likewise, and a loop that waits on it ends the run with EXIT_WAITING
    MAPPING_CONSTANT,    // reads `value`
    MAPPING_CLOCK,       // the low word of a counter of `value` hertz
    MAPPING_CLOCK_HIGH,
    MAPPING_RESET,       // a write of `value` resets the board
    MAPPING_BIT_BAND,    // a word for each bit from the address `value` on
    MAPPING_PERIPHERAL,  // `value` is its index
    MAPPING_SYSTEM,      // a Cortex-M's own registers
    MAPPING_CLINT,       // its timer has `value` hertz
    MAPPING_PLIC,
    MAPPING_ATOMIC_ALIAS,  // the three aliases of the 4 KiB below `base`
    MAPPING_FLASH_ALIAS,   // shows the flash, and takes no write
} MappingKind;

// Addresses at which registers answer. Mappings are sorted and do not overlap, so one may be only a part of
// the block that starts at `base`.
typedef struct {
    uint32_t start, last, base, kind, value;
} Mapping;

// Why `core_run` returned.
typedef enum {
    EXIT_NONE,
    EXIT_SLICE,        // it has run `Controls.slice` instructions
    EXIT_OUTPUT,       // there is output, and no more is coming at once
    EXIT_TIMEOUT,      // it was idle when the deadline came
    EXIT_IDLE,         // nothing more will happen without input
    EXIT_STUCK,        // it is in a loop that changes nothing, and no timer will interrupt it
    EXIT_BUDGET,       // it has been busy for `Controls.budget` instructions
    EXIT_WAITING,      // a loop waits on an unmodelled register
    EXIT_BREAKPOINT,   // it is about to run a block that has a breakpoint
    EXIT_RESET,        // for `Status.reset_cause`; the caller does it with `core_reset`
    EXIT_UNSUPPORTED,  // a model has met its limit, which `Status.limit` names
    EXIT_TRAP,
    EXIT_NO_MEMORY,
} Exit;

typedef enum {
    TRAP_READ,
    TRAP_WRITE,
    TRAP_READ_ONLY,
    TRAP_JUMP,
    TRAP_ILLEGAL,
    TRAP_BREAKPOINT,
    TRAP_SYSTEM_CALL,  // an SVC that its priority does not let in
    TRAP_UNALIGNED,
    TRAP_DIVISION,
    TRAP_FPU_OFF,
    TRAP_UNPRIVILEGED,
    TRAP_MPU_READ,
    TRAP_MPU_WRITE,
    TRAP_MPU_FETCH,
    TRAP_EXCEPTION,  // `trap_address` has QEMU's number for it
} TrapKind;

// How the processor last spent time in which it had nothing to do.
typedef enum { IDLE_ASLEEP, IDLE_POLLING, IDLE_LOOPING, IDLE_BACKGROUND } Idleness;

// An exception whose handler has not returned, and enough of the interrupted code to unwind its stack.
typedef struct {
    uint32_t number, handler, pc, sp, link, frame_pointer;
} ActiveException;

// The part of the machine's state that Python reads. It is in every snapshot.
typedef struct {
    uint64_t instructions, skipped;  // the clock, in cycles, is their sum
    uint64_t exceptions;             // taken so far
    uint64_t received, lost;         // bytes that the firmware has read, and that an overrun has cost
    uint64_t polls;                  // looks at the connected UART while it was empty
    uint64_t foreground;             // times that thread code has been seen outside the background
    uint64_t epoch_cycle, epoch_nanoseconds;  // when the frequency last changed
    uint64_t sent, flash_operations;
    uint64_t starved_for;            // of EXIT_RESET: the cycles for which a watchdog was not fed
    uint32_t reset_cause, reset_by;  // and the peripheral that asks, if the cause is not software
    uint32_t hertz, byte_cycles;
    uint32_t limited_peripheral;
    char limit[96];  // what the firmware does that this peripheral's model leaves out
    uint32_t null_address,
        null_reader;  // the first read through a null pointer that flash answered, and its block
    uint32_t input_position;
    uint32_t idleness, asleep;
    uint32_t block, block_size, previous_block, previous_size;  // the last two that were entered
    uint32_t last_register;                                     // the last read of one that nothing changes
    uint32_t last_unmodelled, unmodelled_reader;  // the last read of one that nothing models, and its block
    uint32_t started_peripheral;  // an unmodelled register was written after the last byte came
    uint32_t wait_site;           // of EXIT_WAITING: tells one loop from another
    uint32_t trap, trap_address, trap_registers[MAX_REGISTERS];
    uint32_t stall, stalled_at;          // cycles for which `core_preempt` has held the processor, and where
    ActiveException preempted;           // the interrupt that then came; its number is 0 if none has
    uint32_t shared_address, shared_by;  // what it used of the interrupted code's memory, or 0, and where
    uint32_t depth;
    ActiveException active[MAX_NESTING];
} Status;

// What Python sets between runs, and the output that it collects. No snapshot holds it.
typedef struct {
    const uint8_t *input;
    const uint8_t *frequency_variable;  // in the firmware's memory, or NULL
    const Mapping *mappings;
    const uint32_t *hooked;  // registers whose accesses `hook` sees
    uint32_t (*hook)(uint32_t address, uint32_t size, uint32_t value, bool write);
    bool (*outside)(uint32_t peripheral, uint32_t operation, uint32_t argument, uint32_t *result);
    void (*on_flash)(uint32_t address, uint32_t size, const void *bytes);  // no bytes for an erase
    uint64_t slice, budget;                                                // in instructions
    uint64_t deadline, silence;  // idle time is skipped up to the deadline, or so long after the last input
    uint32_t input_size, mapping_count, hooked_count;
    uint32_t always_paced;
    uint32_t may_hurry;        // the firmware boots, and does not listen yet
    uint32_t lets_time_pass;   // the host waits for the deadline itself, and not for output
    int32_t uart;              // the connected one; negative while they all are
    uint32_t frozen;           // no interrupt is taken and no time is skipped
    uint32_t background_turn;  // instructions of background code that count as idleness; 0 if none do
    uint32_t output_size;
    uint32_t blocks_reached, edges_reached;
    uint32_t watch, comparison_count,
        preemption_point_count;  // what the hook on instructions logs, and how much it has
    uint64_t executed, starts;   // instructions and starts of Unicorn, in all runs
} Controls;

enum { PAGE_READ_ONLY = 1, PAGE_MAY_EXECUTE = 2, PAGE_PROGRAMMED = 16 };
enum { MARK_BREAKPOINT = 1, MARK_BACKGROUND = 2 };

typedef struct {
    uint32_t address;
    uint16_t size, instructions;
    uint64_t count : 42, dip : 10, flags : 12;  // dip: the words by which it takes the stack pointer down
} Block;

typedef struct {
    uint64_t count;
    uint32_t address, size;
} BlockCount;

enum { WATCH_COMPARISONS = 1, WATCH_PREEMPTION_POINTS = 2 };
enum { COMPARE_VALUES = 0, COMPARE_RANGE = 1, COMPARE_DIFFERENCE = 2, COMPARE_SUM = 4 };
enum { COMPARE_CONSTANT = 8 };  // the right side is part of the instruction

// `streak` counts the equal comparisons that this site has just made, and `history` is a hash of their
// values. They tell one byte of a memcmp from the next.
typedef struct {
    uint32_t pc, caller, history, left, right;
    uint16_t kind, streak;
} Comparison;

// A comparison that is to come out equal, with this value.
typedef struct {
    uint32_t pc, caller, history, value;
} Goal;

// A moment at which `core_preempt` could place an interrupt.
typedef struct {
    uint32_t pc, received, instructions;
    uint16_t is_tick, is_shared;  // shared: it is at or just after a use of memory that a handler uses too
} PreemptionPoint;

enum { OUTCOME_COUNT = 1, OUTCOME_EDGE = 2, OUTCOME_STOP = 4, OUTCOME_GOAL = 8 };

// `bytes` and `sizes` have the `count` cases, and then the `shared` steps that follow each. The last step is
// a ping. Comparisons are logged, and the goal looked for, in the step before it.
typedef struct {
    const uint8_t *snapshot, *bytes;
    const uint32_t *sizes;
    uint8_t *outcomes;
    uint64_t limit;                  // instructions for each case
    uint64_t silence, last_silence;  // cycles that end a step, and the last step
    uint32_t count, shared;
    uint32_t has_gaps;  // the firmware must notice the silence after a step
    Goal goal;
} Batch;

enum { HALT_STEP, HALT_BREAKPOINT, HALT_WATCHPOINT, HALT_POLL };

typedef struct {
    uint32_t start, last, accesses;
} Watchpoint;

// A debugger's hold on a core. gdb_server/halting.py mirrors it.
typedef struct {
    Core *core;
    void (*halt)(uint32_t reason, uint32_t watchpoint);
    const uint32_t *breakpoints;
    const Watchpoint *watchpoints;
    uint32_t breakpoint_count, watchpoint_count;
    uint32_t active;
    uint32_t steps, step_depth;  // instructions to go, of which those in deeper handlers do not count
    uint32_t executed;
    uint32_t block_end, piece_end;  // see debug_on_block
} Debug;

typedef struct {
    const char *name;
    uint64_t value;
} LayoutFact;

// layout.c
EXPORT const LayoutFact *core_layout(void);

// peripherals.c
EXPORT const Model *core_model(uint32_t index);
EXPORT bool core_add_peripheral(Core *core, const PeripheralSetup *setup);
EXPORT uint64_t core_kept_state(Core *core);
EXPORT void core_set_input(Core *core, uint32_t peripheral, uint32_t input, uint32_t value, bool is_given);
EXPORT bool core_pin_level(Core *core, uint32_t peripheral, uint32_t pin);

// A read of pins that nothing drives.
typedef struct {
    uint64_t instructions;
    uint32_t peripheral, pins, site, depth;
} FloatingRead;

EXPORT void core_note_floating_reads(Core *core, bool is_on);
EXPORT const FloatingRead *core_floating_read(Core *core, uint32_t index);

// run.c
EXPORT Core *core_create(const Setup *setup);
EXPORT void core_destroy(Core *core);
EXPORT Status *core_status(Core *core);
EXPORT Controls *core_controls(Core *core);
EXPORT const uint8_t *core_output(Core *core);
EXPORT Exit core_run(Core *core);
EXPORT void core_reset(Core *core);
EXPORT void core_start_peripherals(Core *core, ResetCause cause);
EXPORT void core_raise(Core *core, uint32_t interrupt);
EXPORT bool core_is_enabled(Core *core, uint32_t interrupt);
EXPORT bool core_may_interrupt(Core *core, uint32_t interrupt);

// memory.c
EXPORT Region *core_add_region(Core *core, uint32_t start, uint32_t last, uint8_t *bytes, bool registers);
EXPORT void core_flag_pages(Core *core, uint32_t start, uint32_t last, uint32_t flags);
EXPORT bool core_write(Core *core, uint32_t address, const uint8_t *bytes, uint32_t size);
EXPORT uint32_t core_page_flags(Core *core, uint32_t address);
EXPORT void core_forget_writes(Core *core);
EXPORT void core_restore_first_memory(Core *core);

// snapshot.c
EXPORT size_t core_snapshot_size(Core *core);
EXPORT void core_save(Core *core, uint8_t *snapshot);
EXPORT void core_restore(Core *core, const uint8_t *snapshot);

// coverage.c
EXPORT void core_use_scratch_coverage(Core *core, bool scratch);
EXPORT uint32_t core_block_counts(Core *core, BlockCount *counts);
EXPORT uint32_t core_new_edges(Core *core);
EXPORT bool core_new_stopped_edges(Core *core);
EXPORT bool core_mark(Core *core, uint32_t address, uint32_t mark, bool set);

// batch.c and instructions.c
EXPORT uint32_t core_run_batch(Core *core, const Batch *batch);
EXPORT int core_watchdog_time(Core *core);  // see batch.c
EXPORT void core_preempt(Core *core, uint32_t bytes, uint32_t instructions);
EXPORT const Comparison *core_comparisons(Core *core);
EXPORT const PreemptionPoint *core_preemption_points(Core *core);

// checks.c
EXPORT void core_hook_instructions(Core *core, bool on);

// waits.c and serial_line.c
EXPORT void core_dismiss_wait(Core *core);
EXPORT void core_drain_transmitters(Core *core);
EXPORT uint32_t core_uart_uses(Core *core, uint32_t index);

// Unicorn's callbacks. Their last argument is the core, or for registers their region.
typedef struct {
    uint64_t address;
    uint32_t permissions;
} TlbEntry;

EXPORT void core_on_block(void *engine, uint64_t address, uint32_t size, Core *core);
EXPORT void core_on_instruction(void *engine, uint64_t address, uint32_t size, Core *core);
EXPORT void core_on_exception(void *engine, uint32_t number, Core *core);
EXPORT bool core_on_tlb_miss(void *engine, uint64_t address, int access, TlbEntry *entry, Core *core);
EXPORT bool core_on_bad_access(void *engine, int access, uint64_t address, int size, int64_t value,
                               Core *core);
EXPORT uint64_t core_on_guarded_read(void *engine, uint64_t offset, unsigned size, Core *core);
EXPORT void core_on_guarded_write(void *engine, uint64_t offset, unsigned size, uint64_t value, Core *core);
EXPORT uint64_t core_on_register_read(void *engine, uint64_t offset, unsigned size, Region *region);
EXPORT void core_on_register_write(void *engine, uint64_t offset, unsigned size, uint64_t value,
                                   Region *region);
