// The 30 pins: RP2040 Datasheet, sections 2.19 and 2.3.1.2. Three blocks share them. PADS_BANK0 has the
// pulls, IO_BANK0 the functions and the interrupts, and the SIO the outputs and the levels, so tests connect
// there.
//
// Left out: what a function other than the SIO puts on its pin, which reads high, as an idle bus does; the
// bus keeper; the override of interrupts; and the interrupts of the second core and of dormant mode.
#include "model.h"

enum { PINS = 30, ALL_PINS = (1 << PINS) - 1 };
enum { PAD0 = 0x04, PADS_SIZE = 0x84, PAD_AT_RESET = 0x56 };
enum { PULL_DOWN = 1 << 2, PULL_UP = 1 << 3, INPUT_ENABLE = 1 << 6, OUTPUT_DISABLE = 1 << 7 };
enum {
    CTRL0 = 0x04,
    PIN_STRIDE = 8,
    INTR = 0xf0,
    INTE = 0x100,
    INTF = 0x110,
    INTS = 0x120,
    BANK_SIZE = 0x190
};
enum { FUNCTION = 0x1f, SIO = 5, NO_FUNCTION = 0x1f, OUTOVER = 8, OEOVER = 12, INOVER = 16 };
enum { LEVEL_LOW = 1, LEVEL_HIGH = 2, EDGE_LOW = 4, EDGE_HIGH = 8, STATUS_HIGH = 0x50a0000 };
enum { IN = 0x04, HI_IN = 0x08, OUT = 0x10, SIO_SIZE = 0x50 };  // CPUID, at 0, reads 0
enum { FLASH_DESELECTED = 2 };                                  // in HI_IN: so BOOTSEL is not pressed
enum { KEY_BANK, KEY_PADS };

typedef struct {
    uint32_t registers[BANK_SIZE / 4];
    uint32_t levels;
} Block;

#define REGISTER(offset) ((Block *)self->state)->registers[(offset) / 4]

// PADS_BANK0

static bool read_pads(Peripheral *self, Transfer *transfer) {
    transfer->value = REGISTER(transfer->offset);
    return true;
}

static bool write_setting(Peripheral *self, const Transfer *transfer) {
    REGISTER(transfer->offset) = merged(REGISTER(transfer->offset), transfer);
    signal_send(self, SIGNAL_SETTINGS, self->start);
    return true;
}

static void reset_pads(Peripheral *self, ResetCause cause) {
    (void)cause;
    for (uint32_t pin = 0; pin < PINS; pin++) REGISTER(PAD0 + 4 * pin) = PAD_AT_RESET;
    signal_send(self, SIGNAL_SETTINGS, self->start);
}

// IO_BANK0. Each word of its interrupt registers has four bits for each of eight pins.

static uint32_t raised(Peripheral *self, uint32_t word) {
    const Block *bank = self->state;
    uint32_t bits = REGISTER(INTR + 4 * word);
    for (uint32_t pin = 8 * word; pin < earlier(8 * word + 8, PINS); pin++)
        bits |= (uint32_t)(bank->levels >> pin & 1 ? LEVEL_HIGH : LEVEL_LOW) << pin % 8 * 4;
    return bits;
}

static uint32_t interrupts(Peripheral *self, uint32_t word) {
    const uint32_t enabled = REGISTER(INTE + 4 * word);
    return (enabled ? raised(self, word) & enabled : 0) | REGISTER(INTF + 4 * word);
}

static void update(Peripheral *self) {
    output_set(self, 0,
               interrupts(self, 0) | interrupts(self, 1) | interrupts(self, 2) | interrupts(self, 3));
}

static bool read_bank(Peripheral *self, Transfer *transfer) {
    const Block *bank = self->state;
    const uint32_t offset = transfer->offset, word = offset / 4 % 4;
    if (offset < INTR && offset % PIN_STRIDE != CTRL0)
        transfer->value = bank->levels >> offset / PIN_STRIDE & 1 ? STATUS_HIGH : 0;
    else if (offset - 4 * word == INTR) transfer->value = raised(self, word);
    else if (offset - 4 * word == INTS) transfer->value = interrupts(self, word);
    else transfer->value = REGISTER(offset);
    return true;
}

static bool write_bank(Peripheral *self, const Transfer *transfer) {
    const uint32_t offset = transfer->offset;
    if (offset < INTR) return write_setting(self, transfer);
    REGISTER(offset) =
        offset < INTE ? REGISTER(offset) & ~transfer->value : merged(REGISTER(offset), transfer);
    update(self);
    return true;
}

static void hear_pin(Peripheral *self, Signal signal, uint32_t value) {
    Block *bank = self->state;
    const uint32_t pin = value >> 1, level = value & 1;
    if (signal != SIGNAL_PIN || pin >= PINS || (bank->levels >> pin & 1) == level) return;
    bank->levels = (bank->levels & ~(1u << pin)) | level << pin;
    REGISTER(INTR + pin / 8 * 4) |= (uint32_t)(level ? EDGE_HIGH : EDGE_LOW) << pin % 8 * 4;
    update(self);
}

static void reset_bank(Peripheral *self, ResetCause cause) {
    (void)cause;
    for (uint32_t pin = 0; pin < PINS; pin++) REGISTER(CTRL0 + PIN_STRIDE * pin) = NO_FUNCTION;
    signal_send(self, SIGNAL_SETTINGS, self->start);
}

// The SIO

// Sets of pins. An override passes a signal, inverts it, or makes it low or high.
typedef struct {
    uint32_t forced, inverted;
} Override;

typedef struct {
    uint32_t of_sio, of_others, pulled_up, pulled_down, readable, drivable;
    Override out, enable, in;
} Settings;

typedef struct {
    uint32_t outputs[4];  // OUT and OE, of these pins and of the flash's
    Settings settings;    // worked out from the other two blocks
    uint32_t announced;   // the levels that IO_BANK0 has last heard of
} Pins;

static uint32_t overridden(uint32_t signals, Override override) {
    return (signals & ~override.forced) ^ override.inverted;
}

// `floating` gets the inputs whose level is a guess.
static uint32_t pad_levels(const Peripheral *self, uint32_t *floating) {
    const Pins *pins = self->state;
    const Settings *settings = &pins->settings;
    const uint32_t driven =
        overridden(pins->outputs[1] & settings->of_sio, settings->enable) & settings->drivable;
    uint32_t high = settings->pulled_up | settings->of_others;
    *floating = settings->readable & ~(high | settings->pulled_down | driven);
    for (uint32_t pin = 0, level; pin < PINS; pin++) {
        if (!outside_input(self, pin, &level)) continue;
        high = (high & ~(1u << pin)) | (uint32_t)(level != 0) << pin;
        *floating &= ~(1u << pin);
    }
    return (high & ~driven) | (overridden(pins->outputs[0] & settings->of_sio, settings->out) & driven);
}

static uint32_t input_levels(const Peripheral *self, uint32_t *floating) {
    const Pins *pins = self->state;
    return overridden(pad_levels(self, floating) & pins->settings.readable, pins->settings.in);
}

// The pins in `repeated` are told even if they have not changed.
static void announce_with(Peripheral *self, uint32_t repeated) {
    Pins *pins = self->state;
    uint32_t floating;
    const uint32_t high = input_levels(self, &floating), changed = (high ^ pins->announced) | repeated;
    pins->announced = high;
    for (uint32_t pin = 0; changed >> pin; pin++)
        if (changed >> pin & 1) signal_send(self, SIGNAL_PIN, pin << 1 | (high >> pin & 1));
}

static void announce(Peripheral *self) {
    announce_with(self, 0);
}

static void add_override(Override *override, uint32_t field, uint32_t bit) {
    if (field & 2) override->forced |= bit;
    if (field & 1) override->inverted |= bit;
}

static void hear_settings(Peripheral *self, Signal signal, uint32_t start) {
    const uint32_t bank = self->settings[KEY_BANK], pads = self->settings[KEY_PADS];
    if (signal != SIGNAL_SETTINGS || (start != bank && start != pads)) return;
    Settings *settings = &((Pins *)self->state)->settings;
    *settings = (Settings){0};
    for (uint32_t pin = 0, bit = 1, control, pad; pin < PINS; pin++, bit <<= 1) {
        bus_read(self, bank + CTRL0 + PIN_STRIDE * pin, 4, &control);
        bus_read(self, pads + PAD0 + 4 * pin, 4, &pad);
        if ((control & FUNCTION) == SIO) settings->of_sio |= bit;
        else if ((control & FUNCTION) != NO_FUNCTION) settings->of_others |= bit;
        if (pad & PULL_UP) settings->pulled_up |= bit;
        if (pad & PULL_DOWN) settings->pulled_down |= bit;
        if (pad & INPUT_ENABLE) settings->readable |= bit;
        if (!(pad & OUTPUT_DISABLE)) settings->drivable |= bit;
        add_override(&settings->out, control >> OUTOVER, bit);
        add_override(&settings->enable, control >> OEOVER, bit);
        add_override(&settings->in, control >> INOVER, bit);
    }
    announce_with(self, ((Pins *)self->state)->announced);  // a reset makes IO_BANK0 forget them
}

static bool read_sio(Peripheral *self, Transfer *transfer) {
    const Pins *pins = self->state;
    if (transfer->offset == IN) {
        uint32_t floating;
        transfer->value = input_levels(self, &floating);
        outside_floating(self, floating);
        outside_read(self, IN);
    } else if (transfer->offset == HI_IN) {
        transfer->value = FLASH_DESELECTED;
    } else if (transfer->offset >= OUT && transfer->offset % 16 == 0) {
        transfer->value = pins->outputs[(transfer->offset - OUT) / 16];
    }
    return true;
}

// The SIO has no aliases. Each of its outputs is followed by registers that do the same.
static bool write_sio(Peripheral *self, const Transfer *transfer) {
    static const Alias operations[] = {ALIAS_NONE, ALIAS_SET, ALIAS_CLEAR, ALIAS_TOGGLE};
    Pins *pins = self->state;
    if (transfer->offset < OUT) return true;
    Transfer change = *transfer;
    change.alias = operations[transfer->offset / 4 % 4];
    uint32_t *output = &pins->outputs[(transfer->offset - OUT) / 16];
    *output = merged(*output, &change) & ALL_PINS;
    announce(self);
    return true;
}

static bool pin_level(Peripheral *self, uint32_t pin) {
    uint32_t floating;
    return pad_levels(self, &floating) >> pin & 1;
}

const Model rp2040_pads = {
    .type = "rp2040-pads",
    .size = PADS_SIZE,
    .state_size = sizeof(Block),
    .reset = reset_pads,
    .read = read_pads,
    .write = write_setting,
};

const Model rp2040_io_bank = {
    .type = "rp2040-io-bank",
    .size = BANK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Block),
    .reset = reset_bank,
    .read = read_bank,
    .write = write_bank,
    .hear = hear_pin,
};

const Model rp2040_gpio = {
    .type = "rp2040-gpio",
    .keys = {{"bank", 0, 1, UINT32_MAX}, {"pads", 0, 1, UINT32_MAX}},
    .size = SIO_SIZE,
    .state_size = sizeof(Pins),
    .connector = CONNECTOR_PINS,
    .inputs = PINS,
    .read = read_sio,
    .write = write_sio,
    .hear = hear_settings,
    .input_changed = announce,
    .pin_level = pin_level,
};
