// Nordic's GPIOTE, which makes events of a pin's edges and lets tasks drive a pin: the chapter of that name
// in the nRF52840 Product Specification.
//
// Left out: that a channel for events makes its pin an input. There are eight channels, where the nRF51 has
// four.
#include "nordic.h"

enum { OUT = 0x00, SET = 0x30, CLR = 0x60, IN = 0x100, PORT = 0x17c, CONFIG = 0x510, CHANNELS = 8 };
enum { MODE = 3, EVENT_MODE = 1, TASK_MODE = 3, RISING = 1 << 16, FALLING = 1 << 17, OUTINIT = 1 << 20 };

typedef struct {
    Block block;
    bool is_high[CHANNELS];
    uint8_t detecting_ports;
} Gpiote;

// As a signal has it.
static uint32_t pin_of(uint32_t config) {
    return (config >> 13 & 1) << 8 | (config >> 8 & 31) << 1;
}

static void drive(Peripheral *self, uint32_t channel, bool is_high) {
    Gpiote *gpiote = self->state;
    const uint32_t config = SETTING(&gpiote->block, CONFIG + 4 * channel);
    if ((config & MODE) != TASK_MODE) return;
    gpiote->is_high[channel] = is_high;
    signal_send(self, SIGNAL_PIN_TAKEN, pin_of(config) | is_high);
}

static void run_task(Peripheral *self, uint32_t task) {
    const Gpiote *gpiote = self->state;
    const uint32_t channel = task % SET / 4;
    if (channel >= CHANNELS || task >= CLR + SET) return;
    const uint32_t config = SETTING(&gpiote->block, CONFIG + 4 * channel);
    if (task >= SET) drive(self, channel, task < CLR);
    else drive(self, channel, gpiote->is_high[channel] ? !(config & FALLING) : config & RISING);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Gpiote *gpiote = self->state;
    if (is_event(transfer->offset)) outside_read(self, transfer->offset);
    return block_read(self, &gpiote->block, transfer, false);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Gpiote *gpiote = self->state;
    const uint32_t channel = index_in(transfer->offset, CONFIG, CHANNELS);
    if (triggers_task(transfer)) run_task(self, transfer->offset);
    if (channel == CHANNELS) return block_write(self, &gpiote->block, transfer);
    uint32_t *config = &SETTING(&gpiote->block, transfer->offset);
    const uint32_t old = *config;
    *config = merged(old, transfer);
    const bool keeps_pin = (*config & MODE) == TASK_MODE && pin_of(*config) == pin_of(old);
    if ((old & MODE) == TASK_MODE && !keeps_pin) signal_send(self, SIGNAL_PIN_RELEASED, pin_of(old));
    drive(self, channel, *config & OUTINIT);
    return true;
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    Gpiote *gpiote = self->state;
    const bool is_high = value & 1;
    if (signal == SIGNAL_DETECT) {
        const uint32_t port = 1u << (value >> 8);
        if (is_high && !gpiote->detecting_ports) raise_event(self, &gpiote->block, PORT);
        gpiote->detecting_ports = is_high ? gpiote->detecting_ports | port : gpiote->detecting_ports & ~port;
    }
    for (uint32_t channel = 0; signal == SIGNAL_PIN && channel < CHANNELS; channel++) {
        const uint32_t config = SETTING(&gpiote->block, CONFIG + 4 * channel);
        const bool is_watched = (config & MODE) == EVENT_MODE && pin_of(config) == (value & ~1u);
        if (is_watched && config & (is_high ? RISING : FALLING))
            raise_event(self, &gpiote->block, IN + 4 * channel);
    }
}

const Model nrf_gpiote = {
    .type = "nrf-gpiote",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Gpiote),
    .read = read,
    .write = write,
    .hear = hear,
};
