// The ADC: RP2040 Datasheet, section 4.9. An input that no test has set reads half of the range, and the
// temperature sensor 27 degrees.
//
// Left out: the time of a conversion, and its errors. The FIFO gets no verdict.
#include "model.h"

enum { CS = 0x00, RESULT = 0x04, FCS = 0x08, FIFO = 0x0c, SIZE = 0x24 };
enum { EN = 1, START_ONCE = 4, START_MANY = 8, READY = 1 << 8, EMPTY = 1 << 8, CS_BITS = 0x1f700b };
enum { INPUT_SHIFT = 12, ROUND_ROBIN_SHIFT = 16, FCS_BITS = 0xf00000f };
enum { INPUTS = 5, SENSOR = 4, MIDDLE = 2048, ROOM_TEMPERATURE = 876 };

#define REGISTER(offset) ((uint32_t *)self->state)[(offset) / 4]

static void convert(Peripheral *self) {
    uint32_t input = REGISTER(CS) >> INPUT_SHIFT & 7;
    if (!outside_input(self, input, &REGISTER(RESULT)))
        REGISTER(RESULT) = input == SENSOR ? ROOM_TEMPERATURE : MIDDLE;
    if (REGISTER(FCS) & EN) unsupported(self, "converts into the FIFO");
    const uint32_t in_turn = REGISTER(CS) >> ROUND_ROBIN_SHIFT;
    if (!in_turn) return;
    do input = (input + 1) % INPUTS;
    while (!(in_turn >> input & 1));
    REGISTER(CS) = (REGISTER(CS) & ~(7u << INPUT_SHIFT)) | input << INPUT_SHIFT;
}

static bool read(Peripheral *self, Transfer *transfer) {
    if (transfer->offset == RESULT) {
        if (REGISTER(CS) & START_MANY) convert(self);
        outside_read(self, RESULT);
    }
    transfer->value = REGISTER(transfer->offset);
    if (transfer->offset == CS && REGISTER(CS) & EN) transfer->value |= READY;
    if (transfer->offset == FCS) transfer->value |= EMPTY;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    const uint32_t offset = transfer->offset, value = merged(REGISTER(offset), transfer);
    if (offset == RESULT || offset == FIFO) return true;
    REGISTER(offset) = offset == CS ? value & CS_BITS : offset == FCS ? value & FCS_BITS : value;
    if (REGISTER(CS) & EN && (REGISTER(CS) & START_MANY || (offset == CS && value & START_ONCE)))
        convert(self);
    return true;
}

const Model rp2040_adc = {
    .type = "rp2040-adc",
    .size = SIZE,
    .state_size = SIZE,
    .connector = CONNECTOR_CHANNELS,
    .inputs = INPUTS,
    .read = read,
    .write = write,
};
