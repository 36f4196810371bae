// The crystal, the ring oscillator and the PLLs: RP2040 Datasheet, sections 2.16 to 2.18.
//
// Left out: the time that they take to start, and the ring oscillator's tuning. Its random bits are the same
// in each run. To go dormant gets no verdict.
#include "model.h"

enum { CTRL = 0x00, ENABLE_SHIFT = 12, DISABLE = 0xd1e, GO_DORMANT = 0x636f6d61 };
enum { XOSC_STATUS = 0x04, XOSC_COUNT = 0x1c, XOSC_SIZE = 0x20 };
enum { ROSC_STATUS = 0x18, RANDOMBIT = 0x1c, ROSC_COUNT = 0x20, ROSC_SIZE = 0x24 };
enum { PLL_CS = 0x0, PLL_PWR = 0x4, PLL_PRIM = 0xc, PLL_SIZE = 0x10, POWERED_DOWN = 0x21 };
enum { ENABLED = 1 << 12 };
#define STABLE (1u << 31)  // a PLL's LOCK too

typedef struct {
    uint32_t registers[ROSC_SIZE / 4], random;
} Oscillator;

#define REGISTER(offset) ((Oscillator *)self->state)->registers[(offset) / 4]

static uint32_t status(Peripheral *self) {
    return (REGISTER(CTRL) >> ENABLE_SHIFT & 0xfff) == DISABLE ? 0 : STABLE | ENABLED;
}

// A COUNT, for short delays, has always run out.
static bool read_crystal(Peripheral *self, Transfer *transfer) {
    if (transfer->offset == XOSC_STATUS) transfer->value = REGISTER(CTRL) >> ENABLE_SHIFT ? status(self) : 0;
    else if (transfer->offset != XOSC_COUNT) transfer->value = REGISTER(transfer->offset);
    return true;
}

static bool read_ring(Peripheral *self, Transfer *transfer) {
    Oscillator *ring = self->state;
    if (transfer->offset == RANDOMBIT) {
        ring->random = ring->random * 1664525 + 1013904223;
        transfer->value = ring->random >> 31;
    } else if (transfer->offset == ROSC_STATUS) {
        transfer->value = status(self);
    } else if (transfer->offset != ROSC_COUNT) {
        transfer->value = REGISTER(transfer->offset);
    }
    return true;
}

static bool read_pll(Peripheral *self, Transfer *transfer) {
    transfer->value = REGISTER(transfer->offset);
    if (transfer->offset == PLL_CS)
        transfer->value = (transfer->value & ~STABLE) | (REGISTER(PLL_PWR) & POWERED_DOWN ? 0 : STABLE);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    REGISTER(transfer->offset) = merged(REGISTER(transfer->offset), transfer);
    if (transfer->value == GO_DORMANT) unsupported(self, "stops all clocks until a pin wakes it");
    return true;
}

static void reset_pll(Peripheral *self, ResetCause cause) {
    (void)cause;
    REGISTER(PLL_CS) = 1;
    REGISTER(PLL_PWR) = 0x2d;
    REGISTER(PLL_PRIM) = 0x77000;
}

const Model rp2040_xosc = {
    .type = "rp2040-xosc",
    .size = XOSC_SIZE,
    .state_size = sizeof(Oscillator),
    .read = read_crystal,
    .write = write,
};

const Model rp2040_rosc = {
    .type = "rp2040-rosc",
    .size = ROSC_SIZE,
    .state_size = sizeof(Oscillator),
    .read = read_ring,
    .write = write,
};

const Model rp2040_pll = {
    .type = "rp2040-pll",
    .size = PLL_SIZE,
    .state_size = sizeof(Oscillator),
    .reset = reset_pll,
    .read = read_pll,
    .write = write,
};
