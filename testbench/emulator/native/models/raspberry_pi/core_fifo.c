// The FIFOs between the two cores: RP2040 Datasheet, sections 2.3.1.4 and 2.8.2.
//
// Left out: the second core. It sleeps in the ROM until the first sends it something, which gets no verdict.
#include "model.h"

enum { STATUS = 0x0, WRITE = 0x4, SIZE = 0xc, HAS_ROOM = 2 };

static bool read(Peripheral *self, Transfer *transfer) {
    left_out(self, "looks for a word from the second core");
    transfer->value = transfer->offset == STATUS ? HAS_ROOM : 0;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    if (transfer->offset == WRITE) unsupported(self, "starts the second core");
    return true;
}

const Model rp2040_core_fifo = {
    .type = "rp2040-core-fifo",
    .size = SIZE,
    .read = read,
    .write = write,
};
