// Nordic's RADIO, and the units that encrypt: "RADIO", "ECB", "CCM", "AAR" and "CRYPTOCELL" in the nRF52840
// Product Specification. They can be set up and switched off.
//
// Left out: all that they do. Starting one ends the run with no verdict, and so does a call of a SoftDevice,
// Nordic's radio stack.
#include "nordic.h"

enum { TXEN = 0x00, RXEN = 0x04, DISABLE = 0x10, DISABLED = 0x110 };
enum { FIRST_TASK = 0x00, CRYPT = 0x04 };

static bool read(Peripheral *self, Transfer *transfer) {
    return block_read(self, self->state, transfer, false);
}

static bool write_radio(Peripheral *self, const Transfer *transfer) {
    const uint32_t offset = transfer->offset;
    if (triggers_task(transfer) && (offset == TXEN || offset == RXEN)) unsupported(self, "starts the radio");
    if (triggers_task(transfer) && offset == DISABLE) raise_event(self, self->state, DISABLED);
    return block_write(self, self->state, transfer);
}

// Any firmware may have calls of its own with such numbers. They are a SoftDevice's if one is in flash, or if
// the start of flash has been left free for it.
static void hear(Peripheral *self, Signal signal, uint32_t number) {
    enum { FIRST_CALL = 0x10, MARK_ADDRESS = 0x3004, MARK = 0x51b1e5db };
    uint32_t first_word, mark;
    if (signal != SIGNAL_SUPERVISOR_CALL || number < FIRST_CALL) return;
    bus_read(self, 0, 4, &first_word);
    bus_read(self, MARK_ADDRESS, 4, &mark);
    if (first_word == UINT32_MAX || mark == MARK) unsupported(self, "calls a SoftDevice");
}

const Model nrf_radio = {
    .type = "nrf-radio",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Block),
    .read = read,
    .write = write_radio,
    .hear = hear,
};

static bool write_ecb(Peripheral *self, const Transfer *transfer) {
    if (triggers_task(transfer) && transfer->offset == FIRST_TASK) unsupported(self, "encrypts in hardware");
    return block_write(self, self->state, transfer);
}

static bool write_ccm(Peripheral *self, const Transfer *transfer) {
    if (triggers_task(transfer) && transfer->offset == CRYPT) unsupported(self, "encrypts in hardware");
    return write_ecb(self, transfer);
}

static bool write_cryptocell(Peripheral *self, const Transfer *transfer) {
    if (transfer->offset == ENABLE && transfer->value & 1) unsupported(self, "encrypts in hardware");
    return block_write(self, self->state, transfer);
}

#define ENCRYPTS .size = BLOCK_SIZE, .state_size = sizeof(Block), .read = read

const Model nrf_ecb = {.type = "nrf-ecb", ENCRYPTS, .write = write_ecb};
const Model nrf_ccm = {.type = "nrf-ccm", ENCRYPTS, .write = write_ccm};
const Model nrf_cryptocell = {.type = "nrf-cryptocell", ENCRYPTS, .write = write_cryptocell};
