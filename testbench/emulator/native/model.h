// The interface of a peripheral. A model is one file under models/, and includes nothing of ours but this.
//
// The core owns time, alarms, snapshots, interrupt lines, resets, flash and the serial line. A model keeps
// its registers in one structure with no pointers, which the core zeroes at a reset and copies with each
// snapshot. It never counts: it works a value out from the clock when that is read, and sets an alarm for
// what must happen unasked. The build finds each line that starts with `const Model`, so nothing else needs
// to list it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NEVER UINT64_MAX

enum { MAX_KEYS = 12, MAX_OUTPUTS = 16, MAX_INPUTS = 32 };

// One instance of a model, as a line of a board file makes it.
typedef struct {
    void *state;
    uint32_t start;               // the address of its registers
    uint32_t settings[MAX_KEYS];  // the values of `Model.keys`, in their order
} Peripheral;

// A number that a board file gives to an instance.
typedef struct {
    const char *name;
    uint32_t fallback, least, most;  // a fallback that is out of range means that the key must be given
} Key;

// Some chips show each register at three more addresses, where a write changes only the bits that are 1.
typedef enum { ALIAS_NONE, ALIAS_TOGGLE, ALIAS_SET, ALIAS_CLEAR } Alias;

// A read or a write of one register. The core has aligned the offset, and moved the bytes to their place.
typedef struct {
    uint32_t offset;
    uint32_t lanes;  // the bits that the access covers
    uint32_t value;  // what is written, or what the model answers
    Alias alias;     // `merged` applies it. A flag that a 1 clears is cleared through any alias
} Transfer;

typedef enum { RESET_POWER, RESET_PIN, RESET_SOFTWARE, RESET_WATCHDOG, RESET_WINDOW_WATCHDOG } ResetCause;

// What one peripheral tells all those that have `hear`.
typedef enum {
    SIGNAL_DMA_REQUEST,      // some `requests_dma` may have become true
    SIGNAL_PIN,              // the value is a port's number << 8 | a pin's number << 1 | its new level
    SIGNAL_SUPERVISOR_CALL,  // the firmware runs SVC, and the value is its number
    SIGNAL_SETTINGS,         // the value is the start of a peripheral whose registers others must read again
    SIGNAL_EVENT,            // the value is the address of an event's register, as Nordic's PPI takes it
} Signal;

// What firmware does with a serial port. The boot connects the line to the port that it listens to.
enum { USES_RECEIVER = 1, USES_POLLING = 2, USES_INTERRUPT = 4, USES_RX_DMA = 8, USES_TRANSMITTER = 16 };

// What a test can connect to a peripheral.
typedef enum {
    CONNECTOR_NONE,
    CONNECTOR_PINS,      // each `outside_input` is a level, and the model has `pin_level`
    CONNECTOR_CHANNELS,  // each `outside_input` is a reading of 12 bits
    CONNECTOR_I2C,       // `outside_call` takes an I2cOperation
} Connector;

// The argument of a start is the address byte. A start and a write give whether they were acknowledged.
typedef enum { I2C_START, I2C_WRITE, I2C_READ, I2C_STOP } I2cOperation;

enum { USB_PACKET_SIZE = 64 };  // the largest at full speed
typedef enum { USB_SETUP, USB_OUT, USB_IN } UsbToken;
typedef enum { USB_ACK, USB_NAK, USB_STALL } UsbHandshake;

typedef struct {
    UsbToken token;
    uint32_t endpoint;
    uint32_t size;  // a device may give more than `bytes` holds, which the host takes for its fault
    uint8_t bytes[USB_PACKET_SIZE];
} UsbPacket;

// A USB device controller, as the core's host drives it. All are required.
typedef struct {
    bool (*is_attached)(Peripheral *);              // its pull-up is on
    void (*reset_bus)(Peripheral *, bool is_over);  // called at the start and at the end
    // What it would answer now, with no effect. The packet has no bytes yet.
    UsbHandshake (*handshake)(Peripheral *, const UsbPacket *);
    void (*transact)(Peripheral *, UsbPacket *);  // after USB_ACK: takes the packet, or fills it for USB_IN
    bool (*wants_frames)(Peripheral *);           // the interrupt for the start of a frame is enabled
    void (*start_frame)(Peripheral *);
} UsbOps;

// A USB controller has only `usb`. For a UART the core keeps the receiver's FIFO, and only `uses` is
// required.
typedef struct {
    const UsbOps *usb;
    uint32_t (*uses)(Peripheral *);                // USES_RECEIVER, USES_INTERRUPT and USES_RX_DMA
    uint32_t (*fifo_depth)(Peripheral *);          // 1 without it
    void (*received)(Peripheral *, uint8_t byte);  // it has come, and may have been lost
    bool (*overrun)(Peripheral *);    // it finds the FIFO full; true if it replaces the oldest byte
    void (*line_idle)(Peripheral *);  // none has come for the time of one
    void (*sent)(Peripheral *);       // the byte of `serial_transmit` has left
} SerialOps;

typedef struct {
    const char *type;  // as a board file spells it
    Key keys[MAX_KEYS];
    uint32_t size;            // of its block of registers; with 0, keys give their addresses
    uint32_t byte_registers;  // offsets are not aligned to words
    uint32_t outputs;         // how many interrupts it can have
    uint32_t state_size;
    uint32_t kept_size;  // the first bytes of the state, which only a loss of power clears
    uint32_t connector;  // a Connector
    uint32_t inputs;     // how many pins or channels it has
    const SerialOps *serial;

    // Each of these may be left out.
    void (*reset)(Peripheral *, ResetCause);
    // They return false for a register that they do not model, which is then like one in `unmodelled`. Such a
    // call must have no effect, as it may be repeated.
    bool (*read)(Peripheral *, Transfer *);
    bool (*write)(Peripheral *, const Transfer *);
    void (*alarm)(Peripheral *, uint32_t slot);
    void (*hear)(Peripheral *, Signal, uint32_t value);
    void (*input_changed)(Peripheral *);  // see `outside_input`
    // Whether it now asks a DMA controller to read or to write that register.
    bool (*requests_dma)(Peripheral *, uint32_t offset, bool is_write);
    // The firmware stores to flash. False if the controller does not allow that now, which is a fault.
    bool (*flash_store)(Peripheral *, uint32_t address, uint32_t size, uint32_t value);
    bool (*pin_level)(Peripheral *, uint32_t pin);
    // Its watchdog has run out. It may only warn, and returns the cycles that the firmware then has, or else
    // 0.
    uint64_t (*starved)(Peripheral *);
} Model;

// The register `old` after a write, which may cover only some of its bytes.
static inline uint32_t merged(uint32_t old, const Transfer *transfer) {
    if (transfer->alias == ALIAS_TOGGLE) return old ^ transfer->value;
    if (transfer->alias == ALIAS_SET) return old | transfer->value;
    if (transfer->alias == ALIAS_CLEAR) return old & ~transfer->value;
    return (old & ~transfer->lanes) | transfer->value;
}

static inline uint64_t earlier(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t later(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

// value * multiplier / divisor, without an overflow on the way.
static inline uint64_t scale(uint64_t value, uint32_t multiplier, uint32_t divisor) {
    return value / divisor * multiplier + value % divisor * multiplier / divisor;
}

// Time, in cycles of the processor.

uint64_t clock_now(const Peripheral *);
uint64_t clock_cycles(const Peripheral *, uint64_t ticks,
                      uint32_t hertz);                     // for so many ticks of another clock
uint64_t clock_ticks(const Peripheral *, uint32_t hertz);  // of another clock, since power-on
// The firmware reads a counter. A loop that does so is not idle, and its time is made to pass quickly.
void clock_observed(Peripheral *);
// The firmware reads a flag that an alarm will change. A loop that does nothing else skips to the next event.
void clock_awaited(Peripheral *);
void clock_set_hertz(Peripheral *, uint32_t hertz);  // of the processor

// A slot has one alarm, which calls `Model.alarm` once, between two blocks.
void alarm_at(Peripheral *, uint32_t slot, uint64_t cycle);  // NEVER takes it away
// On another clock, so that it keeps its time if the firmware changes the processor's.
void alarm_after(Peripheral *, uint32_t slot, uint64_t ticks, uint32_t hertz);

// The chip is reset unless this is called again within so many cycles. NEVER stops the watchdog.
void watchdog_feed(Peripheral *, uint64_t cycles, ResetCause);
void request_reset(Peripheral *, ResetCause);

// The rest of the chip.

// `output` is a place in the instance's `interrupts`, of which the last serves those that are not given.
void output_set(Peripheral *, uint32_t output, bool level);
// It is heard once the access or the alarm that sends it has ended.
void signal_send(Peripheral *, Signal, uint32_t value);

// As a DMA controller does. False where there is nothing to read or to write.
bool bus_read(Peripheral *, uint32_t address, uint32_t size, uint32_t *value);
bool bus_write(Peripheral *, uint32_t address, uint32_t size, uint32_t value);
// What was last written to a register that nothing models, such as a clock's prescaler.
uint32_t bus_setting(const Peripheral *, uint32_t address);
void bus_set(Peripheral *, uint32_t address, uint32_t value);
// Clears the state and the outputs of the peripheral at `start`, if any, and calls its `reset`. Alarms stay.
void bus_reset(Peripheral *, uint32_t start);
// Fills a part of the board's `rom`. No snapshot holds that, so it must be the same each time.
void rom_fill(Peripheral *, uint32_t address, const void *bytes, uint32_t size, bool is_code);

typedef enum { DMA_NOT_MODELLED, DMA_NOT_REQUESTED, DMA_REQUESTED } DmaRequest;
DmaRequest bus_dma_request(Peripheral *, uint32_t address, bool is_write);

// The board's first region of flash. Programming can only change bits away from their erased value.
uint32_t flash_start(const Peripheral *);
uint32_t flash_size(const Peripheral *);
void flash_program(Peripheral *, uint32_t address, const void *bytes, uint32_t size);
void flash_erase(Peripheral *, uint32_t address, uint32_t size);

// The world around the chip.

// False unless a test, or an assumption, has given this input a value: a pin's level, or a channel's reading.
bool outside_input(const Peripheral *, uint32_t input, uint32_t *value);
// The firmware reads a register whose value hardware that we lack would decide. A report can then name it.
void outside_read(Peripheral *, uint32_t offset);
// The firmware reads these pins, a bit for each, as low only because nothing drives or pulls them.
void outside_floating(Peripheral *, uint32_t pins);
// Calls the test's Python for this instance, if it has any. False if it has none.
bool outside_call(Peripheral *, uint32_t operation, uint32_t argument, uint32_t *result);

// Limits of a model. `what` is a constant, which goes on with a sentence that starts "the firmware".

void unsupported(Peripheral *, const char *what);  // the run ends at once, with no verdict
void left_out(Peripheral *, const char *what);     // it goes on, but a hang after this gets no verdict

// The serial line, for a model with `serial`.

void serial_uses_changed(Peripheral *);
bool serial_poll(Peripheral *);  // for a read of the status: whether a byte waits. If not, that is idleness
bool serial_is_ready(const Peripheral *);     // the same answer, with no effect
uint32_t serial_waiting(const Peripheral *);  // bytes in the FIFO
uint8_t serial_take(Peripheral *);
void serial_flush(Peripheral *);
void serial_send(Peripheral *, uint8_t byte);      // at once
void serial_transmit(Peripheral *, uint8_t byte);  // in the time of a byte, and then `sent` is called
bool serial_is_transmitting(const Peripheral *);
uint64_t serial_bit_cycles(const Peripheral *, uint32_t bits);

// The host, for a model with `usb`.

void usb_changed(Peripheral *);     // after the firmware has done what may change an answer of `UsbOps`
void usb_empty_poll(Peripheral *);  // the firmware has looked for an event and found none, which is idleness
uint32_t usb_frame_number(Peripheral *);
