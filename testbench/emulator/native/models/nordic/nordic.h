// What Nordic's peripherals share: "Peripheral interface" in the nRF51 Series Reference Manual and in the
// nRF52840 Product Specification. Writing 1 to a *task* starts something, and an *event* says that something
// has happened. Event n interrupts if bit n of INTEN is set. A *short* lets an event trigger a task.
//
// Left out: the nRF51's register POWER, and the pins that PSEL registers choose.
#pragma once

#include "model.h"

enum {
    EVENTS = 0x100,
    EVENTS_END = 0x180,
    SHORTS = 0x200,
    INTEN = 0x300,
    INTENSET = 0x304,
    INTENCLR = 0x308
};
enum { ENABLE = 0x500, SETTINGS = 0x500, SETTINGS_END = 0x600, BLOCK_SIZE = 0x1000 };
enum { LOW_HERTZ = 32768, MICROSECONDS = 1000000, NANOSECONDS = 1000000000 };

// The values of the first three are as that of SIGNAL_PIN.
#define SIGNAL_PIN_TAKEN ((Signal)0x100)     // GPIOTE drives the pin
#define SIGNAL_PIN_RELEASED ((Signal)0x101)  // and no longer does
#define SIGNAL_DETECT ((Signal)0x102)        // a port's DETECT has changed
#define SIGNAL_USB_ENABLED ((Signal)0x103)

typedef struct {
    uint32_t events, interrupts, shorts;
    uint32_t last_read;                                // its offset, or 0 after a write
    uint32_t settings[(SETTINGS_END - SETTINGS) / 4];  // they read back what was written
} Block;

#define SETTING(block, offset) (block)->settings[((offset)-SETTINGS) / 4]

static inline bool is_event(uint32_t offset) {
    return offset >= EVENTS && offset < EVENTS_END;
}

static inline uint32_t event_bit(uint32_t offset) {
    return 1u << (offset - EVENTS) / 4;
}

static inline bool triggers_task(const Transfer *transfer) {
    return transfer->offset < EVENTS && transfer->value & 1;
}

// The place of `offset` among `count` registers from `first` on. It is `count` if it is none of them.
static inline uint32_t index_in(uint32_t offset, uint32_t first, uint32_t count) {
    return (uint32_t)earlier((offset - first) / 4, count);
}

static inline void set_events(Peripheral *self, Block *block, uint32_t events) {
    block->events = events;
    output_set(self, 0, block->events & block->interrupts);
}

static inline void raise_event(Peripheral *self, Block *block, uint32_t offset) {
    set_events(self, block, block->events | event_bit(offset));
    signal_send(self, SIGNAL_EVENT, self->start + offset);
}

// For a register at `first` that is followed by one that sets its bits and one that clears them.
static inline uint32_t set_or_cleared(uint32_t old, uint32_t first, const Transfer *transfer) {
    if (transfer->offset == first) return merged(old, transfer);
    return transfer->offset == first + 4 ? old | transfer->value : old & ~transfer->value;
}

// `is_busy` says that an alarm may raise an event. A handler may go through all the events in a loop, so only
// reads of the same one in a row are a wait.
static inline bool block_read(Peripheral *self, Block *block, Transfer *transfer, bool is_busy) {
    const uint32_t offset = transfer->offset;
    const bool is_repeated = offset == block->last_read;
    block->last_read = offset;
    if (is_event(offset)) {
        transfer->value = (block->events & event_bit(offset)) != 0;
        if (is_busy && is_repeated && !transfer->value) clock_awaited(self);
    } else if (offset == SHORTS) {
        transfer->value = block->shorts;
    } else if (offset >= INTEN && offset <= INTENCLR) {
        transfer->value = block->interrupts;
    } else if (offset >= SETTINGS && offset < SETTINGS_END) {
        transfer->value = SETTING(block, offset);
    } else {
        return offset < EVENTS;
    }
    return true;
}

// It does nothing for a task.
static inline bool block_write(Peripheral *self, Block *block, const Transfer *transfer) {
    const uint32_t offset = transfer->offset;
    block->last_read = 0;
    if (is_event(offset)) {
        const uint32_t bit = event_bit(offset);
        set_events(self, block, transfer->value & 1 ? block->events | bit : block->events & ~bit);
    } else if (offset == SHORTS) {
        block->shorts = merged(block->shorts, transfer);
    } else if (offset >= INTEN && offset <= INTENCLR) {
        block->interrupts = set_or_cleared(block->interrupts, INTEN, transfer);
        set_events(self, block, block->events);
    } else if (offset >= SETTINGS && offset < SETTINGS_END) {
        SETTING(block, offset) = merged(SETTING(block, offset), transfer);
    } else {
        return offset < EVENTS;
    }
    return true;
}

// At that value of `clock_ticks`, or at most a cycle of the slowest processor later.
static inline void alarm_at_tick(Peripheral *self, uint64_t tick, uint32_t hertz) {
    enum { ROUNDING = 64 };
    const uint64_t due = scale(tick, NANOSECONDS, hertz) + ROUNDING, now = clock_ticks(self, NANOSECONDS);
    alarm_after(self, 0, due - earlier(due, now), NANOSECONDS);
}

// EasyDMA. A task copies PTR and MAXCNT, so that the firmware can set up the next buffer meanwhile.
typedef struct {
    uint32_t address, size, done;
    bool is_active;
} Buffer;

// The registers at `pointer` are PTR, MAXCNT and AMOUNT.
static inline Buffer open_buffer(const Block *block, uint32_t pointer) {
    return (Buffer){SETTING(block, pointer), SETTING(block, pointer + 4), 0, true};
}

static inline void close_buffer(Block *block, uint32_t pointer, Buffer *buffer) {
    SETTING(block, pointer + 8) = buffer->done;
    buffer->is_active = false;
}

static inline bool is_data_ram(uint32_t address) {
    return address >> 28 == 2;
}

static inline void refuse_address(Peripheral *self) {
    unsupported(self, "points EasyDMA outside RAM, with a result that Nordic does not define");
}

static inline uint8_t dma_read(Peripheral *self, uint32_t address) {
    uint32_t byte = 0;
    if (!is_data_ram(address) || !bus_read(self, address, 1, &byte)) refuse_address(self);
    return (uint8_t)byte;
}

static inline void dma_write(Peripheral *self, uint32_t address, uint8_t byte) {
    if (!is_data_ram(address) || !bus_write(self, address, 1, byte)) refuse_address(self);
}
