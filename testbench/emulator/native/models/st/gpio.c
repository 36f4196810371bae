// ST's ports of 16 pins: RM0090 (STM32F4), section 8, and the older layout of RM0008 (STM32F1), section 9.
//
// Left out: the lock, the port's clock, and what an alternate function puts on its pin. An input that nothing
// drives or pulls reads low. An open drain that is let go, and an alternate function, read high, as an idle
// bus does.
#include "model.h"

enum { MODER = 0x00, OTYPER = 0x04, OSPEEDR = 0x08, PUPDR = 0x0c, IDR = 0x10, BRR = 0x28, SIZE = 0x2c };
enum { F1_CRL = 0x00, F1_CRH = 0x04, F1_IDR = 0x08, F1_BRR = 0x14, F1_SIZE = 0x1c };
enum { ODR_AFTER_IDR = 4, BSRR_AFTER_IDR = 8 };  // in both layouts
enum { INPUT, OUTPUT, ALTERNATE, ANALOG };       // MODER
enum { NO_PULL, PULL_UP, PULL_DOWN };            // PUPDR
enum { KEY_PORT, KEY_MODER, KEY_PUPDR, KEY_OSPEEDR };
enum { PINS = 16, ALL_PINS = 0xffff };

typedef struct {
    uint32_t registers[SIZE / 4];
    uint16_t output;
    uint16_t modes[4], pulls[3], open_drain;  // sets of pins, worked out from the registers
    uint16_t announced;                       // the levels that others have last heard of
    bool is_f1;
} Port;

#define REGISTER(offset) port->registers[(offset) / 4]

static void sort_pin(Port *port, uint32_t pin) {
    uint32_t mode = REGISTER(MODER) >> 2 * pin & 3, pull = (REGISTER(PUPDR) >> 2 * pin & 3) % 3;
    bool is_open_drain = REGISTER(OTYPER) >> pin & 1;
    if (port->is_f1) {
        const uint32_t field = port->registers[pin / 8] >> pin % 8 * 4, speed = field & 3,
                       kind = field >> 2 & 3;
        mode = speed ? (kind & 2 ? ALTERNATE : OUTPUT) : (kind ? INPUT : ANALOG);
        pull = speed || kind != 2 ? NO_PULL : port->output >> pin & 1 ? PULL_UP : PULL_DOWN;
        is_open_drain = kind & 1;
    }
    port->modes[mode] |= 1 << pin;
    port->pulls[pull] |= 1 << pin;
    port->open_drain |= is_open_drain << pin;
}

static void sort_pins(Port *port) {
    for (int mode = INPUT; mode <= ANALOG; mode++) port->modes[mode] = 0;
    port->pulls[NO_PULL] = port->pulls[PULL_UP] = port->pulls[PULL_DOWN] = port->open_drain = 0;
    for (uint32_t pin = 0; pin < PINS; pin++) sort_pin(port, pin);
}

// `floating` gets the inputs whose level is a guess. An analog pin reads low.
static uint32_t levels(const Peripheral *self, uint32_t *floating) {
    const Port *port = self->state;
    uint32_t high = port->pulls[PULL_UP] | (port->pulls[NO_PULL] & ~port->modes[INPUT]);
    *floating = port->modes[INPUT] & port->pulls[NO_PULL];
    for (uint32_t pin = 0, level; pin < PINS; pin++) {
        if (!outside_input(self, pin, &level)) continue;
        high = (high & ~(1u << pin)) | (uint32_t)(level != 0) << pin;
        *floating &= ~(1u << pin);
    }
    const uint32_t driven = port->modes[OUTPUT] & ~(port->open_drain & port->output);
    return ((high & ~driven) | (port->output & driven)) & ~(uint32_t)port->modes[ANALOG];
}

static void announce(Peripheral *self) {
    Port *port = self->state;
    uint32_t floating;
    const uint32_t high = levels(self, &floating), changed = high ^ port->announced;
    port->announced = (uint16_t)high;
    for (uint32_t pin = 0; changed >> pin; pin++)
        if (changed >> pin & 1)
            signal_send(self, SIGNAL_PIN, self->settings[KEY_PORT] << 8 | pin << 1 | (high >> pin & 1));
}

static bool read(Peripheral *self, Transfer *transfer) {
    Port *port = self->state;
    const uint32_t idr = port->is_f1 ? F1_IDR : IDR;
    if (transfer->offset == idr) {
        uint32_t floating;
        transfer->value = levels(self, &floating);
        outside_floating(self, floating);
        outside_read(self, idr);
    } else {
        transfer->value = transfer->offset == idr + ODR_AFTER_IDR ? port->output : REGISTER(transfer->offset);
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Port *port = self->state;
    const uint32_t offset = transfer->offset, value = transfer->value, idr = port->is_f1 ? F1_IDR : IDR;
    const uint16_t before = port->output;
    if (offset == idr + ODR_AFTER_IDR) port->output = merged(before, transfer) & ALL_PINS;
    else if (offset == idr + BSRR_AFTER_IDR) port->output = ((before & ~(value >> PINS)) | value) & ALL_PINS;
    else if (offset == (port->is_f1 ? F1_BRR : BRR)) port->output &= ~value;
    else if (offset != idr) REGISTER(offset) = merged(REGISTER(offset), transfer);
    // On the F1, an input's bit of ODR chooses its pull.
    if (offset < idr || (port->is_f1 && (before ^ port->output) & port->modes[INPUT])) sort_pins(port);
    announce(self);
    return true;
}

static bool pin_level(Peripheral *self, uint32_t pin) {
    const Port *port = self->state;
    uint32_t floating, level;
    if (port->modes[ANALOG] >> pin & 1 && outside_input(self, pin, &level)) return level;
    return levels(self, &floating) >> pin & 1;
}

static void start(Peripheral *self) {
    Port *port = self->state;
    uint32_t floating;
    sort_pins(port);
    port->announced = (uint16_t)levels(self, &floating);
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Port *port = self->state;
    REGISTER(MODER) = self->settings[KEY_MODER];
    REGISTER(PUPDR) = self->settings[KEY_PUPDR];
    REGISTER(OSPEEDR) = self->settings[KEY_OSPEEDR];
    start(self);
}

static void reset_f1(Peripheral *self, ResetCause cause) {
    (void)cause;
    Port *port = self->state;
    port->is_f1 = true;
    REGISTER(F1_CRL) = REGISTER(F1_CRH) = 0x44444444;  // floating inputs
    start(self);
}

#define BOTH_LAYOUTS                                                                                       \
    .state_size = sizeof(Port), .connector = CONNECTOR_PINS, .inputs = PINS, .read = read, .write = write, \
    .input_changed = announce, .pin_level = pin_level

const Model stm32_gpio = {
    .type = "stm32-gpio",
    .keys = {{"port", UINT32_MAX, 0, 15},
             {"moder", 0, 0, UINT32_MAX},
             {"pupdr", 0, 0, UINT32_MAX},
             {"ospeedr", 0, 0, UINT32_MAX}},
    .size = SIZE,
    .reset = reset,
    BOTH_LAYOUTS,
};

const Model stm32_gpio_f1 = {
    .type = "stm32-gpio-f1",
    .keys = {{"port", UINT32_MAX, 0, 15}},
    .size = F1_SIZE,
    .reset = reset_f1,
    BOTH_LAYOUTS,
};
