// The divider in the SIO: RP2040 Datasheet, section 2.3.1.5.
//
// Left out: the 8 cycles that it takes, so firmware that reads a result too early gets the right one.
#include "model.h"

enum { UDIVIDEND = 0x00, UDIVISOR = 0x04, SDIVIDEND = 0x08, SDIVISOR = 0x0c, QUOTIENT = 0x10 };
enum { REMAINDER = 0x14, CSR = 0x18, SIZE = 0x1c };
enum { READY = 1, DIRTY = 2 };

typedef struct {
    uint32_t operands[2], quotient, remainder;
    bool is_dirty;  // a result has not been read, so a handler must save it
} Divider;

static void divide(Divider *divider, bool is_signed) {
    const uint32_t *operands = divider->operands;
    const int64_t dividend = is_signed ? (int64_t)(int32_t)operands[0] : operands[0];
    const int64_t divisor = is_signed ? (int64_t)(int32_t)operands[1] : operands[1];
    divider->quotient = (uint32_t)(divisor ? dividend / divisor : dividend < 0 ? 1 : -1);
    divider->remainder = (uint32_t)(divisor ? dividend % divisor : dividend);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Divider *divider = self->state;
    if (transfer->offset == QUOTIENT) {
        transfer->value = divider->quotient;
        divider->is_dirty = false;
    } else if (transfer->offset == REMAINDER) {
        transfer->value = divider->remainder;
    } else if (transfer->offset == CSR) {
        transfer->value = READY | (divider->is_dirty ? DIRTY : 0);
    } else {
        transfer->value = divider->operands[transfer->offset / 4 % 2];
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Divider *divider = self->state;
    if (transfer->offset == CSR) return true;
    divider->is_dirty = true;
    if (transfer->offset == QUOTIENT) {
        divider->quotient = transfer->value;
    } else if (transfer->offset == REMAINDER) {
        divider->remainder = transfer->value;
    } else {
        divider->operands[transfer->offset / 4 % 2] = transfer->value;
        divide(divider, transfer->offset >= SDIVIDEND);
    }
    return true;
}

const Model rp2040_divider = {
    .type = "rp2040-divider",
    .size = SIZE,
    .state_size = sizeof(Divider),
    .read = read,
    .write = write,
};
