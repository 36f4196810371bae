// The reset controller: RP2040 Datasheet, section 2.14.
//
// Left out: a peripheral is reset as its bit is set, but still works while it is held. Registers that nothing
// models keep their values.
#include "model.h"

enum { RESET = 0x0, WDSEL = 0x4, RESET_DONE = 0x8, SIZE = 0xc };
enum { ALL = 0x1ffffff, IO_QSPI = 1 << 6, PADS_QSPI = 1 << 9 };

static const struct {
    uint32_t bit, start;
} BLOCKS[] = {
    {0, 0x4004c000},   // ADC
    {2, 0x50000000},   // DMA
    {5, 0x40014000},   // IO_BANK0
    {8, 0x4001c000},   // PADS_BANK0
    {12, 0x40028000},  // PLL_SYS
    {13, 0x4002c000},  // PLL_USB
    {21, 0x40054000},  // TIMER
    {22, 0x40034000},  // UART0
    {23, 0x40038000},  // UART1
    {24, 0x50100000},  // USBCTRL's memory
    {24, 0x50110000},  // and its registers
};

typedef struct {
    uint32_t held, by_watchdog;
} Resets;

static bool read(Peripheral *self, Transfer *transfer) {
    const Resets *resets = self->state;
    if (transfer->offset == RESET) transfer->value = resets->held;
    if (transfer->offset == WDSEL) transfer->value = resets->by_watchdog;
    if (transfer->offset == RESET_DONE) transfer->value = ALL & ~resets->held;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Resets *resets = self->state;
    if (transfer->offset == WDSEL) resets->by_watchdog = merged(resets->by_watchdog, transfer) & ALL;
    if (transfer->offset != RESET) return true;
    const uint32_t before = resets->held;
    resets->held = merged(before, transfer) & ALL;
    for (size_t index = 0; index < sizeof BLOCKS / sizeof *BLOCKS; index++)
        if ((resets->held & ~before) >> BLOCKS[index].bit & 1) bus_reset(self, BLOCKS[index].start);
    return true;
}

// The ROM has let go of the flash's pins.
static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Resets *resets = self->state;
    resets->held = ALL & ~(IO_QSPI | PADS_QSPI);
}

const Model rp2040_resets = {
    .type = "rp2040-resets",
    .size = SIZE,
    .state_size = sizeof(Resets),
    .reset = reset,
    .read = read,
    .write = write,
};
