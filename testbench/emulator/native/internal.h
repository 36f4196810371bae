// What the parts of the core share.
#pragma once

#include "core.h"
#include "core/meter.h"
#include "cpu/cortex_m.h"

#define NOWHERE 1u  // no block starts at an odd address

// Unicorn's numbers for registers.
enum {
    ARM_APSR_NZCV = 2,
    ARM_FPSCR = 6,
    ARM_LR = 10,
    ARM_PC = 11,
    ARM_SP = 12,
    ARM_R0 = 66,
    ARM_S0 = 79,
    ARM_IPSR = 114,
    ARM_MSP = 115,
    ARM_PSP = 116,
    ARM_CONTROL = 117,
    ARM_XPSR = 120,
    ARM_EPSR = 121,
    ARM_PRIMASK = 123,
    ARM_BASEPRI = 124,
    ARM_FAULTMASK = 126,
    ARM_XPSR_NZCVQG = 138,
};
enum {
    RISCV_X0 = 1,
    RISCV_MSTATUS = 116,
    RISCV_MIE = 120,
    RISCV_MTVEC = 121,
    RISCV_MEPC = 128,
    RISCV_MCAUSE = 129,
    RISCV_PC = 190,
    RISCV_PRIVILEGE = 191,
};

enum { PAGE_EXECUTED = 4, PAGE_WRITTEN = 8 };  // beside the flags in core.h
enum { PLIC_SOURCES = 64 };
enum { XPSR_THUMB = 1 << 24, XPSR_IT = 0x0600fc00 };
enum { EXCEPTIONS = 256, NMI = 2, SVCALL = 11, PENDSV = 14, SYSTICK = 15, FIRST_INTERRUPT = 16 };
enum { OUTPUT_LIMIT = 1 << 16, OUTPUT_SLACK = 1 << 12 };  // the slack takes what the last block sends
enum {
    BLOCK_BITS = 17,
    BLOCK_SLOTS = 1 << BLOCK_BITS,
    EDGE_BITS = 14,
    EDGES = 1 << EDGE_BITS,
    MAX_BREAKPOINTS = 256
};
enum {
    MAX_COMPARISONS = 1 << 13,
    MAX_PREEMPTION_POINTS = 1 << 15,
    SITE_SLOTS = 1 << 12,
    STOP_SLOTS = 1 << 10
};
enum { MAX_ALARMS = 48, MAX_WATCHDOGS = 4, MAX_SIGNALS = 64 };
enum { USB_FRAME_SLOT = 252, USB_TIMEOUT_SLOT, USB_HOST_SLOT, TRANSMITTER_SLOT };  // the core's own alarms
enum { MAX_FLOATING_READS = 512 };
enum { MODEL_STATES_SIZE = 1 << 15 };
enum { FIFO_SIZE = 32, WAIT_SLOTS = 4, DISMISSED_SLOTS = 32, PROVEN_SLOTS = 16 };

// Flags of a block. The block hook leaves its fast path for those that are in `Core.watched`.
enum {
    BLOCK_BREAKPOINT = 1,
    BLOCK_FOREGROUND = 2,
    BLOCK_NEW = 4,
    BLOCK_UNMASKS = 8,         // it may let a pending interrupt in
    BLOCK_RETURNS = 16,        // RV32: it ends in mret
    BLOCK_READS_COUNTER = 32,  // RV32: it ends in a read of mcycle or the like
    // Cortex-M: it has instructions that may fault and have no hook yet. See checks.c.
    BLOCK_NEEDS_ALIGNMENT = 64,
    BLOCK_DIVIDES = 128,
    BLOCK_USES_FPU = 256,
    BLOCK_CHECKS = BLOCK_NEEDS_ALIGNMENT | BLOCK_DIVIDES | BLOCK_USES_FPU,
    // What it does to the stack pointer. See meter.c.
    BLOCK_DIPS = 512,
    BLOCK_LOSES_STACK = 1024,  // its code does not tell where it leaves it
    BLOCK_SWITCHES_STACK = 2048,
    BLOCK_METERED = BLOCK_DIPS | BLOCK_LOSES_STACK,
};
enum { MAX_DIP = 1023 };

typedef struct {
    uint64_t words[EXCEPTIONS / 64];
} ExceptionSet;

typedef struct {
    ExceptionSet enabled, pending, active, asserted;
    uint8_t priority[EXCEPTIONS];
    uint32_t vector_table, priority_group;
    bool sleep_on_exit;
} Nvic;

typedef struct {
    uint32_t control, reload, stopped_value;
    bool wrapped;
    uint64_t zero_at;
} SysTick;

typedef struct {
    uint64_t compare, offset;  // mtimecmp, and what a write to mtime has added
    uint64_t timer_at;
    uint32_t hertz;
    bool timer, software;
    uint64_t asserted, pending, claimed, enabled;  // the PLIC's sources
    uint8_t priority[64], threshold;
    uint32_t counter_read;  // the instruction whose result is to be replaced
} RiscV;

// The core's half of a UART.
typedef struct {
    uint8_t fifo[FIFO_SIZE], first, count;
    uint8_t polls;  // since it last sent
    uint8_t transmitted;
    bool has_sent, is_transmitting, paced;
} Port;

typedef struct {
    uint64_t at;
    uint16_t peripheral;
    uint8_t slot;
    bool has_own_clock;
} Alarm;

typedef struct {
    uint64_t bite_at, period, excused;  // in cycles; watchdog.c says what is excused
    uint32_t peripheral;
    ResetCause cause;
} Watchdog;

typedef struct {
    uint32_t site, address, reads;
    uint64_t read_at;
} Wait;

// What a reset clears.
typedef struct {
    Nvic nvic;
    SysTick systick;
    SystemControl system_control;
    Mpu mpu;
    RiscV riscv;
    Port ports[MAX_PORTS];
    uint16_t outputs[MAX_PERIPHERALS];  // a bit for each that is high
    uint8_t high_outputs[EXCEPTIONS];   // how many of them are wired to each interrupt
    Alarm alarms[MAX_ALARMS];
    Watchdog watchdogs[MAX_WATCHDOGS];
    uint32_t alarm_count, watchdog_count;
    uint64_t bite_at;  // the earliest of any watchdog
    uint64_t fed_at;   // in instructions
    uint64_t cycle_counter_offset;
    uint64_t next_byte_at, line_idle_at;  // 0 if there is no such event
    Wait waits[WAIT_SLOTS];
} Devices;

typedef struct {
    uint32_t address;  // 0 if there is no access
    bool is_store;
} Access;

// An interrupt that is to be placed, and the count of instructions by which that is done.
typedef struct {
    bool armed, stalled, following;  // until the stall; then until its handler's entry; and until its return
    Access around[2];                // the thread's last two
    uint32_t rank;                   // of the best match with them so far
    uint32_t received, instructions;
    uint32_t counted_from, count;
    uint32_t it_start, it_end;
    uint32_t split_at;  // where the rest of the interrupted block starts
} Preemption;

// All that a snapshot holds beside the processor and memory. It has no pointers.
typedef struct {
    Status status;
    Devices devices;
    Preemption preemption;
    Stacks stacks;
    uint64_t busy_since, sent_at, foreground_at;  // in instructions
    uint64_t input_at;                            // in cycles
    uint32_t polls_left, clock_reads;
    bool polls_clock, has_polled_again;
    uint64_t received_at, looked_at, rested_at, hurried_at;  // in instructions
    uint32_t look_place, looks;                              // at a flag that an alarm will change
    uint32_t edge;
    uint32_t dismissed[DISMISSED_SLOTS], dismissed_count;
    struct {
        uint32_t anchor, length;
    } proven[PROVEN_SLOTS];
    _Alignas(8) uint8_t model_states[MODEL_STATES_SIZE];  // end to end; only what they take is copied
} State;

// The search for a loop that changes nothing. Each run starts it afresh.
typedef struct {
    uint32_t anchor, visits, differing;
    uint32_t registers[MAX_REGISTERS];
    uint64_t interval, move_at, visited_at, polls;
    bool has_registers, has_memory;
    uint8_t *context, *model_states;
} LoopSearch;

typedef struct {
    Block blocks[BLOCK_SLOTS], spare;
    uint32_t used[BLOCK_SLOTS], used_count;
    uint8_t edges[2 * EDGES];  // the upper half takes those that depend on when an interrupt came
    uint16_t sources[BLOCK_SLOTS], spare_sources;  // the registers that each block needs to be aligned
} Coverage;

typedef struct {
    uint32_t address;
    bool registers;
    uint8_t *bytes, *flags;
    uint8_t *original, *earlier;  // before the first write, and at the start of a turn of a loop
} WrittenPage;

// A comparing instruction, as one caller uses it during one step.
typedef struct {
    uint32_t era, place, history, difference, stride, records;
    uint8_t streak;
} Site;

// What the hook on instructions keeps.
typedef struct {
    const Region *code;  // of the last fetch
    Goal goal;
    bool compares, reached;
    uint32_t era;
    Site sites[SITE_SLOTS];
    uint8_t logged[1 << 14];        // a bit for the hash of each comparison that is in the log
    uint8_t handler_uses[1 << 16];  // for each word, by the low bits of its address
    Comparison comparisons[MAX_COMPARISONS];
    PreemptionPoint preemption_points[MAX_PREEMPTION_POINTS];
} Watch;

typedef struct {
    Peripheral peripheral;  // first, so that a model's pointer leads here
    Core *core;
    const Model *model;
    uint32_t index;
    int32_t port;              // negative unless it is a serial port
    struct UsbHost *usb_host;  // of a USB controller; it lies behind the model's state
    int32_t interrupts[MAX_OUTPUTS];
    uint32_t inputs[MAX_INPUTS], given_inputs;
} Instance;

typedef struct {
    Signal signal;
    uint32_t value;
} SentSignal;

// What has been done to flash since Unicorn last stopped.
typedef struct {
    bool is_pending;
    uint32_t start, end;
    uint32_t store_address, store_size;  // that Unicorn may have made raw
    uint8_t right_bytes[8];
} FlashChange;

struct Region {
    Core *core;
    Region *next;
    uint32_t start, last;
    bool registers;
    uint8_t *bytes;
    uint8_t flags[];  // for each page
};

struct Core {
    uint64_t slow_path_at;  // the count of instructions at which the block hook leaves its fast path
    uint64_t meter_at;      // the cycle from which it calls the meter before any block
    uint32_t watched, checked_blocks, metered_blocks;  // flags of blocks
    Meter *meter;
    Coverage *coverage;
    LoopSearch idle_loop;
    State state;
    Controls controls;
    Setup setup;

    Exit exit;
    int exception;  // that Unicorn has just reported, or -1
    bool paused;    // the block hook has stopped Unicorn
    bool masked;    // an interrupt is pending, but may not come in yet
    bool trap_lacks_pc;
    uint64_t slice_end, event_at, resumed_at;
    uint32_t passed_breakpoint;
    const Mapping *last_mapping;
    bool is_executing, is_running_events, is_delivering;
    uint32_t signal_count;
    FloatingRead floating_reads[MAX_FLOATING_READS];
    uint32_t floating_read_count;
    bool notes_floating_reads;

    SentSignal signals[MAX_SIGNALS];
    FlashChange flash_change;

    Region *regions;
    WrittenPage *written;
    uint32_t written_count, written_capacity, remembered_pages;
    WrittenPage *forgotten;  // the pages that `core_forget_writes` took off that list, as they first were
    uint32_t forgotten_count;
    Instance instances[MAX_PERIPHERALS], *ports[MAX_PORTS], *hearers[MAX_PERIPHERALS];
    uint32_t instance_count, port_count, hearer_count, model_states_size;
    uint32_t breakpoints[MAX_BREAKPOINTS], breakpoint_count;
    Checks checks;
    Guards guards;
    Coverage kept, scratch;
    uint8_t edges_seen[EDGES];
    bool edges_stopped[EDGES];  // those of short cases that stopped
    uint32_t stops[STOP_SLOTS];
    Watch watch;
    uint8_t output[OUTPUT_LIMIT + OUTPUT_SLACK];
};

static inline Instance *instance_of(const Peripheral *peripheral) {
    return (Instance *)peripheral;
}

static inline uint64_t now(const Core *core) {
    return core->state.status.instructions + core->state.status.skipped;
}

static inline uint32_t get_register(const Core *core, int id) {
    uint32_t value = 0;
    core->setup.unicorn.reg_read(core->setup.engine, id, &value);
    return value;
}

static inline void set_register(const Core *core, int id, uint32_t value) {
    core->setup.unicorn.reg_write(core->setup.engine, id, &value);
}

// Registers by their DWARF number. The PC is the last.
static inline uint32_t register_count(const Core *core) {
    return core->setup.riscv ? 33 : 16;
}

static inline int register_id(const Core *core, uint32_t number) {
    if (core->setup.riscv) return number == 32 ? RISCV_PC : RISCV_X0 + (int)number;
    return number == 15 ? ARM_PC : number == 14 ? ARM_LR : number == 13 ? ARM_SP : ARM_R0 + (int)number;
}

static inline uint32_t program_counter(const Core *core) {
    return get_register(core, core->setup.riscv ? RISCV_PC : ARM_PC);
}

static inline uint32_t cpu_part(const Core *core) {
    return core->setup.cpuid >> 4 & 0xfff;
}

static inline bool has_main_extension(const Core *core) {
    return cpu_part(core) != CORTEX_M0;
}

static inline bool has_fpu(const Core *core) {
    return cpu_part(core) > CORTEX_M3;
}

static inline bool is_armv8(const Core *core) {
    return cpu_part(core) == CORTEX_M33;
}

static inline bool is_privileged(const Core *core) {
    return core->state.status.depth || !(get_register(core, ARM_CONTROL) & 1);
}

static inline uint16_t *sources_of(Coverage *coverage, const Block *block) {
    return block == &coverage->spare ? &coverage->spare_sources
                                     : &coverage->sources[block - coverage->blocks];
}

// Neighbours in the code stay neighbours in the table, for the sake of the host's caches.
static inline uint32_t block_slot(uint32_t address) {
    return (address / 2 + (address >> 18) * 0x9e37) % BLOCK_SLOTS;
}

// A callback may not stop Unicorn or enter a handler in the middle of a block. It leaves that to the next.
static inline void request_slow_path(Core *core) {
    core->slow_path_at = 0;
}

static inline void leave(Core *core, Exit exit) {
    if (!core->exit) core->exit = exit;
    request_slow_path(core);
}

// run.c
void trap(Core *core, TrapKind kind, uint32_t address);
void set_interrupt_line(Core *core, uint32_t interrupt, bool asserted);
uint64_t next_timer_event(const Core *core);
uint64_t next_event(const Core *core);
void run_events(Core *core);
void note_exception(Core *core);
void leave_at_once(Core *core, Exit exit);
void request_restart(Core *core, ResetCause cause, const Instance *by, uint64_t starved_for);

// clock.c
uint64_t moved_for(const Core *core, uint64_t at, uint32_t hertz);
void set_frequency(Core *core, uint32_t hertz);
void follow_frequency(Core *core);
uint64_t next_alarm(const Core *core);
void run_alarms(Core *core);

// watchdog.c
void move_watchdogs(Core *core, uint32_t hertz);
void bite(Core *core);
void skip_exactly(Core *core, uint64_t until);
void skip_excused(Core *core, uint64_t cycles);
void skip_on_a_guess(Core *core, uint64_t until);

// peripherals.c
void reset_peripherals(Core *core, ResetCause cause);
void deliver_queued_signals(Core *core);

// After each call of a model.
static inline void deliver_signals(Core *core) {
    if (core->signal_count && !core->is_delivering) deliver_queued_signals(core);
}

// waits.c
uint32_t site_of_read(const Core *core, uint32_t address);
void note_unmodelled_read(Core *core, uint32_t address);
void note_unmodelled_write(Core *core, uint32_t address);

// flash.c
bool offer_flash_store(Core *core, uint32_t address, uint32_t size, uint32_t value);
bool take_raw_store(Core *core, uint32_t address, uint32_t size, uint64_t value);
void undo_raw_store(Core *core);
void settle_flash(Core *core);

// idle.c
void idle(Core *core, Idleness how, bool is_exact);
void await_transmitter(Core *core);
void look_for_idleness(Core *core, const Block *block);
uint64_t next_look(const Core *core);
void note_empty_poll(Core *core);
void note_transfer(Core *core, bool sent);
uint64_t read_clock(Core *core);
void renew_polls(Core *core);

// idle_loop.c
void restart_loop_search(Core *core, uint64_t interval);
void search_for_loop(Core *core, uint32_t address);

// meter.c and stack_effects.c
void meter_block(Core *core, const Block *block);
void meter_switch(Core *core);
void meter_frame(Core *core, uint32_t sp, uint32_t address);
void meter_enter_pendsv(Core *core);
void meter_leave_pendsv(Core *core);
void meter_transfer(Core *core, bool sent);
void describe_stack_effects(Core *core, Block *block);

// coverage.c
Block *find_block(Core *core, uint32_t address, uint32_t size);

// instructions.c, accesses.c and comparisons.c
Access access_of(const Core *core, uint32_t instruction);
uint32_t fetch(Core *core, uint32_t address);
void start_comparisons(Core *core);
void note_comparison(Core *core, uint32_t pc);

// memory.c
Region *find_region(const Core *core, uint32_t address);
bool is_in_code(const Core *core, uint32_t address);
bool read_memory(const Core *core, uint32_t address, void *bytes, uint32_t size);
bool write_memory(Core *core, uint32_t address, const void *bytes, uint32_t size);
void overwrite(Core *core, uint32_t address, const void *bytes, uint32_t size);
void flush_tlb(const Core *core);
void forget_it_state(const Core *core);
void forget_code(const Core *core, uint32_t address, uint32_t size);
uint32_t stored(const Core *core, uint32_t address, uint32_t size);
void store(Core *core, uint32_t address, uint32_t size, uint32_t value);
void remember_memory(Core *core);
bool memory_is_unchanged(const Core *core);
void clear_registers(Core *core);
void free_memory(Core *core);

// bus.c
void trap_in_access(Core *core, TrapKind kind, uint32_t address);

// serial_line.c
void finish_transmitting(Instance *instance);
bool is_connected(const Instance *instance);
bool line_can_overrun(const Core *core);
bool line_is_transmitting(const Core *core);
bool receiver_holds_a_byte(const Core *core);
bool line_is_usb(const Core *core);
bool line_is_busy(const Core *core);
bool line_is_paced(const Core *core);
uint64_t line_next_event(const Core *core);
void line_advance(Core *core);

// usb/host.c
bool usb_is_enumerating(const Core *core);
bool usb_sends_nothing(const Instance *instance);

// systick.c
uint32_t systick_read(Core *core, uint32_t offset);
void systick_write(Core *core, uint32_t offset, uint32_t value);
uint64_t systick_next_event(const Core *core);
void systick_advance(Core *core);

// nvic.c
void nvic_reset(Core *core);
void nvic_pend(Core *core, uint32_t number);
bool nvic_is_pending(const Core *core, uint32_t number);
void nvic_set_line(Core *core, uint32_t number, bool asserted);
bool nvic_preempts(Core *core, uint32_t number, bool heed_primask);
bool nvic_is_above_faults(Core *core);
uint32_t nvic_due(Core *core, bool heed_primask);
bool nvic_may_interrupt(Core *core, uint32_t number);
void nvic_activate(Core *core, uint32_t number);
void nvic_deactivate(Core *core, uint32_t number);
uint32_t system_read(Core *core, uint32_t address, uint32_t size);
void system_write(Core *core, uint32_t address, uint32_t size, uint32_t value);

// cortex_m.c
void cortex_m_enter(Core *core, uint32_t number);
void cortex_m_exception(Core *core, int number);

// The half of a register of 64 bits that lies at `offset`, and the register after a write to that half.
static inline uint32_t half(uint64_t value, uint32_t offset) {
    return (uint32_t)(value >> (offset & 4) * 8);
}

static inline uint64_t with_half(uint64_t old, uint32_t offset, uint32_t value) {
    const uint32_t shift = (offset & 4) * 8;
    return (old & ~(0xffffffffull << shift)) | (uint64_t)value << shift;
}

// riscv.c
uint32_t riscv_due(Core *core, bool heed_global_mask);
bool riscv_may_interrupt(Core *core, uint32_t source);
void riscv_enter(Core *core, uint32_t cause, uint32_t pc);
void riscv_exception(Core *core, int number);
void riscv_replace_counter(Core *core);

// clint.c
void clint_advance(Core *core);
uint32_t clint_read(Core *core, uint32_t offset, uint32_t hertz);
void clint_write(Core *core, uint32_t offset, uint32_t hertz, uint32_t value);

// plic.c
uint32_t plic_best_source(const RiscV *riscv);
void plic_set_line(Core *core, uint32_t source, bool asserted);
uint32_t plic_read(Core *core, uint32_t offset);
void plic_write(Core *core, uint32_t offset, uint32_t value);
