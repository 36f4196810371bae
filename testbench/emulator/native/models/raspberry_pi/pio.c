// A PIO block: RP2040 Datasheet, chapter 3.
//
// Left out: its state machines. Firmware may load and configure them, but to start one gets no verdict.
#include "model.h"

enum { CTRL = 0x00, RXF0 = 0x20, RXF3 = 0x2c, SIZE = 0x144, SM_ENABLE = 0xf };

static bool read(Peripheral *self, Transfer *transfer) {
    if (transfer->offset < RXF0 || transfer->offset > RXF3) return false;
    unsupported(self, "reads from a PIO state machine");
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    if (transfer->offset != CTRL) return false;
    if (merged(0, transfer) & SM_ENABLE) unsupported(self, "starts a PIO state machine");
    return true;
}

const Model rp2040_pio = {
    .type = "rp2040-pio",
    .size = SIZE,
    .read = read,
    .write = write,
};
