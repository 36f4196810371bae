// The emulator's native core, as Python sees it. native/__init__.py mirrors these declarations.
//
// Unicorn executes the instructions. The core supplies what a microcontroller has around them: interrupts,
// timers, UARTs and one virtual clock. It links to neither Python nor Unicorn, and never reads the host's
// clock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

enum { MAX_UARTS = 16, MAX_TIMERS = 16, MAX_NESTING = 32, MAX_REGISTERS = 33 };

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
} Unicorn;

typedef enum { UART_PLAIN, UART_CMSDK, UART_STM32_SR, UART_STM32_ISR, UART_NS16550 } UartType;

typedef struct {
    uint32_t type, base;
    int32_t rx_interrupt, tx_interrupt;  // negative if there is none
    // Only for UART_PLAIN, which a board file describes register by register.
    uint32_t receive, transmit, status, rx_ready, rx_empty, tx_ready, latch_register, latch_mask;
} UartSetup;

typedef struct {
    Unicorn unicorn;
    void *engine, *context;
    uint32_t context_size, riscv, page_size;
    uint32_t cpuid, vector_table, priority_bits, systick_divider;
    uint32_t hertz;  // of the board, to which its counters are related
    uint32_t uart_count;
    UartSetup uarts[MAX_UARTS];
    int32_t timer_interrupts[MAX_TIMERS];
} Setup;

typedef enum {
    WINDOW_SETTING,     // reads back what was written
    WINDOW_UNMODELLED,  // likewise, and a loop that waits on it ends the run with EXIT_WAITING
    WINDOW_CONSTANT,    // reads `value`
    WINDOW_CLOCK,       // the low word of a counter of `value` hertz
    WINDOW_CLOCK_HIGH,
    WINDOW_RESET,     // a write of `value` resets the board
    WINDOW_BIT_BAND,  // a word for each bit from the address `value` on
    WINDOW_UART,      // `value` is its index
    WINDOW_TIMER,     // likewise
    WINDOW_SYSTEM,    // a Cortex-M's own registers
    WINDOW_CLINT,     // its timer has `value` hertz
    WINDOW_PLIC,
    WINDOW_HOOKED,  // Python sees each access, which also goes to the next window that has the address
} WindowKind;

// Addresses at which registers answer. The first window that has an address gets the access.
typedef struct {
    uint32_t start, last, kind, value;
} Window;

// Why `core_run` returned.
typedef enum {
    EXIT_NONE,
    EXIT_SLICE,       // it has run `Controls.slice` instructions
    EXIT_OUTPUT,      // there is output, and no more is coming at once
    EXIT_TIMEOUT,     // it was idle when the deadline came
    EXIT_IDLE,        // nothing more will happen without input
    EXIT_STUCK,       // it is in a loop that changes nothing, and no timer will interrupt it
    EXIT_BUDGET,      // it has been busy for `Controls.budget` instructions
    EXIT_WAITING,     // a loop waits on an unmodelled register
    EXIT_BREAKPOINT,  // it is about to run a block that has a breakpoint
    EXIT_RESET,
    EXIT_DMA,  // the connected UART is to be served by DMA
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
    TRAP_EXCEPTION,    // `trap_address` has QEMU's number for it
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
    uint32_t input_position;
    uint32_t idleness, asleep;
    uint32_t block, block_size, previous_block, previous_size;  // the last two that were entered
    uint32_t last_register;                                     // the last read of one that nothing changes
    uint32_t last_unmodelled, unmodelled_reader;  // the last read of one that nothing models, and its block
    uint32_t started_peripheral;  // an unmodelled register was written after the last byte came
    uint32_t wait_site;           // of EXIT_WAITING: tells one loop from another
    uint32_t trap, trap_address, trap_registers[MAX_REGISTERS];
    uint32_t stall, stalled_at;  // cycles for which `core_preempt` has held the processor, and where
    ActiveException preempted;   // the interrupt that then came; its number is 0 if none has
    uint32_t shared_address, shared_by;  // what it used of the interrupted code's memory, or 0, and where
    uint32_t depth;
    ActiveException active[MAX_NESTING];
} Status;

// What Python sets between runs, and the output that it collects. No snapshot holds it.
typedef struct {
    const uint8_t *input;
    const Window *windows;
    uint32_t (*hook)(uint32_t address, uint32_t size, uint32_t value, bool write);
    uint64_t slice, budget;     // in instructions
    uint64_t deadline, window;  // idle time is skipped up to the deadline, or a window after the last input
    uint32_t input_size, window_count;
    uint32_t byte_cycles, always_paced;
    int32_t uart;              // the connected one; negative while they all are
    uint32_t frozen;           // no interrupt is taken and no time is skipped
    uint32_t background_turn;  // instructions of background code that count as idleness; 0 if none do
    uint32_t output_size;
    uint32_t blocks_reached, edges_reached;
    uint32_t watch, comparison_count, opening_count;  // what the hook on instructions logs, and how much it has
    uint64_t executed, starts;                        // instructions and starts of Unicorn, in all runs
} Controls;

enum { PAGE_READ_ONLY = 1, PAGE_MAY_EXECUTE = 2 };
enum { MARK_BREAKPOINT = 1, MARK_BACKGROUND = 2 };
enum { USES_RECEIVER = 1, USES_POLLING = 2, USES_INTERRUPT = 4, USES_RX_DMA = 8 };
enum { USES_TRANSMITTER = 16, USES_TX_DMA = 32 };

typedef struct {
    uint32_t address;
    uint16_t size, instructions;
    uint64_t count : 56, flags : 8;
} Block;

typedef struct {
    uint64_t count;
    uint32_t address, size;
} BlockCount;

enum { WATCH_COMPARISONS = 1, WATCH_OPENINGS = 2 };
enum { COMPARE_VALUES = 0, COMPARE_RANGE = 1, COMPARE_DIFFERENCE = 2, COMPARE_SUM = 4 };
enum { COMPARE_CONSTANT = 8 };  // the right side is part of the instruction

// `streak` counts the equal comparisons that this site has just made, and `history` is a hash of their values.
// They tell one byte of a memcmp from the next.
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
} Opening;

enum { OUTCOME_COUNT = 1, OUTCOME_EDGE = 2, OUTCOME_STOP = 4, OUTCOME_GOAL = 8 };

// `bytes` and `sizes` have the `count` cases, and then the `shared` steps that follow each. The last step is a
// probe. Comparisons are logged, and the goal looked for, in the step before it.
typedef struct {
    const uint8_t *snapshot, *bytes;
    const uint32_t *sizes;
    uint8_t *outcomes;
    uint64_t limit;                // instructions for each case
    uint64_t window, last_window;  // cycles of silence that end a step, and the last step
    uint32_t count, shared;
    Goal goal;
} Batch;

// run.c
EXPORT Core *core_create(const Setup *setup);
EXPORT void core_destroy(Core *core);
EXPORT Status *core_status(Core *core);
EXPORT Controls *core_controls(Core *core);
EXPORT const uint8_t *core_output(Core *core);
EXPORT Exit core_run(Core *core);
EXPORT void core_reset(Core *core);
EXPORT void core_raise(Core *core, uint32_t interrupt);
EXPORT bool core_is_enabled(Core *core, uint32_t interrupt);
EXPORT bool core_may_interrupt(Core *core, uint32_t interrupt);

// memory.c
EXPORT Region *core_add_region(Core *core, uint32_t start, uint32_t last, uint8_t *bytes, bool registers);
EXPORT void core_flag_pages(Core *core, uint32_t start, uint32_t last, uint32_t flags);
EXPORT bool core_write(Core *core, uint32_t address, const uint8_t *bytes, uint32_t size);
EXPORT void core_forget_writes(Core *core);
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
EXPORT void core_preempt(Core *core, uint32_t bytes, uint32_t instructions);
EXPORT const Comparison *core_comparisons(Core *core);
EXPORT const Opening *core_openings(Core *core);

// registers.c and uart.c
EXPORT void core_dismiss_wait(Core *core);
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
EXPORT uint64_t core_on_register_read(void *engine, uint64_t offset, unsigned size, Region *region);
EXPORT void core_on_register_write(void *engine, uint64_t offset, unsigned size, uint64_t value,
                                   Region *region);
