// Nordic's ports of 32 pins: "GPIO" in the nRF52840 Product Specification. The nRF52840's two ports overlap,
// so an instance starts 0x500 after the address that the manual gives.
//
// Left out: what a peripheral other than GPIOTE puts on its pin. An input that nothing drives or pulls reads
// low. An open drain that is let go reads high, as an idle bus does.
#include "nordic.h"

enum { OUT = 0x04, OUTCLR = 0x0c, IN = 0x10, DIR = 0x14, DIRCLR = 0x1c, LATCH = 0x20, DETECTMODE = 0x24 };
enum { PIN_CNF = 0x200, SIZE = 0x280, PINS = 32 };
enum { IS_OUTPUT = 1, DISCONNECTED = 2, PULL_SHIFT = 2, DRIVE_SHIFT = 8, SENSE_SHIFT = 16 };  // PIN_CNF
enum { PULL_DOWN = 1, PULL_UP = 3, OPEN_SOURCE = 2, OPEN_DRAIN = 3, SENSE_HIGH = 2, SENSE_LOW = 3 };
enum { KEY_PORT };

typedef struct {
    uint32_t configurations[PINS];
    // Sets of pins.
    uint32_t output, direction, latched, taken, taken_high;
    uint32_t connected, pulled_up, pulled_down, open_source, open_drain, senses_high, senses_low;
    uint32_t announced;  // the levels that others have last heard of
    bool detects_latched, detects;
} Port;

static void put(uint32_t *set, uint32_t pin, bool is_member) {
    *set = (*set & ~(1u << pin)) | (uint32_t)is_member << pin;
}

static void configure(Port *port, uint32_t pin, uint32_t value) {
    const uint32_t pull = value >> PULL_SHIFT & 3, drive = value >> (DRIVE_SHIFT + 1) & 3,
                   sense = value >> SENSE_SHIFT & 3;
    port->configurations[pin] = value & ~(uint32_t)IS_OUTPUT;
    put(&port->direction, pin, value & IS_OUTPUT);
    put(&port->connected, pin, !(value & DISCONNECTED));
    put(&port->pulled_up, pin, pull == PULL_UP);
    put(&port->pulled_down, pin, pull == PULL_DOWN);
    put(&port->open_source, pin, drive == OPEN_SOURCE);
    put(&port->open_drain, pin, drive == OPEN_DRAIN);
    put(&port->senses_high, pin, sense == SENSE_HIGH);
    put(&port->senses_low, pin, sense == SENSE_LOW);
}

// `floating` gets the pins whose level is a guess.
static uint32_t levels(const Peripheral *self, uint32_t *floating) {
    const Port *port = self->state;
    const uint32_t output = (port->output & ~port->taken) | (port->taken_high & port->taken);
    const uint32_t let_go = (port->open_drain & output) | (port->open_source & ~output);
    const uint32_t driven = (port->direction | port->taken) & ~let_go;
    uint32_t high = port->pulled_up | (port->open_drain & ~port->pulled_down);
    *floating = ~(driven | high | port->pulled_down);
    for (uint32_t pin = 0, level; pin < PINS; pin++) {
        if (!outside_input(self, pin, &level)) continue;
        put(&high, pin, level);
        put(floating, pin, false);
    }
    return (high & ~driven) | (output & driven);
}

static void announce(Peripheral *self) {
    Port *port = self->state;
    uint32_t floating;
    const uint32_t high = levels(self, &floating), number = self->settings[KEY_PORT] << 8;
    for (uint32_t changed = high ^ port->announced, pin = 0; changed; changed >>= 1, pin++)
        if (changed & 1) signal_send(self, SIGNAL_PIN, number | pin << 1 | (high >> pin & 1));
    port->announced = high;
    const uint32_t sensed = port->connected & ((high & port->senses_high) | (~high & port->senses_low));
    port->latched |= sensed;
    const bool detects = port->detects_latched ? port->latched : sensed;
    if (detects != port->detects) signal_send(self, SIGNAL_DETECT, number | detects);
    port->detects = detects;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Port *port = self->state;
    const uint32_t offset = transfer->offset, pin = index_in(offset, PIN_CNF, PINS);
    if (offset == IN) {
        uint32_t floating;
        transfer->value = levels(self, &floating) & port->connected;
        outside_floating(self, floating & port->connected);
        outside_read(self, IN);
    }
    if (offset >= OUT && offset <= OUTCLR) transfer->value = port->output;
    if (offset >= DIR && offset <= DIRCLR) transfer->value = port->direction;
    if (offset == LATCH) transfer->value = port->latched;
    if (offset == DETECTMODE) transfer->value = port->detects_latched;
    if (pin < PINS) transfer->value = port->configurations[pin] | (port->direction >> pin & 1);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Port *port = self->state;
    const uint32_t offset = transfer->offset, pin = index_in(offset, PIN_CNF, PINS);
    if (offset >= OUT && offset <= OUTCLR) port->output = set_or_cleared(port->output, OUT, transfer);
    if (offset >= DIR && offset <= DIRCLR) port->direction = set_or_cleared(port->direction, DIR, transfer);
    if (offset == DETECTMODE) port->detects_latched = transfer->value & 1;
    if (offset == LATCH) port->latched &= ~transfer->value;
    if (offset == LATCH && port->detects_latched && port->detects) {  // any bit that stays makes a new edge
        port->detects = false;
        signal_send(self, SIGNAL_DETECT, self->settings[KEY_PORT] << 8);
    }
    if (pin < PINS)
        configure(port, pin, merged(port->configurations[pin] | (port->direction >> pin & 1), transfer));
    announce(self);
    return true;
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    Port *port = self->state;
    if (signal != SIGNAL_PIN_TAKEN && signal != SIGNAL_PIN_RELEASED) return;
    if (value >> 8 != self->settings[KEY_PORT]) return;
    put(&port->taken, value >> 1 & (PINS - 1), signal == SIGNAL_PIN_TAKEN);
    put(&port->taken_high, value >> 1 & (PINS - 1), value & 1);
    announce(self);
}

static bool pin_level(Peripheral *self, uint32_t pin) {
    uint32_t floating;
    return levels(self, &floating) >> pin & 1;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Port *port = self->state;
    uint32_t floating;
    for (uint32_t pin = 0; pin < PINS; pin++) configure(port, pin, DISCONNECTED);
    port->announced = levels(self, &floating);
}

const Model nrf_gpio = {
    .type = "nrf-gpio",
    .keys = {[KEY_PORT] = {"port", 0, 0, 1}},
    .size = SIZE,
    .state_size = sizeof(Port),
    .connector = CONNECTOR_PINS,
    .inputs = PINS,
    .reset = reset,
    .read = read,
    .write = write,
    .hear = hear,
    .input_changed = announce,
    .pin_level = pin_level,
};
