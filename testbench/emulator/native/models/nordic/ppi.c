// Nordic's PPI, whose channels each let an event trigger one or two tasks, and the EGU, whose tasks only make
// events: the chapters of those names in the nRF52840 Product Specification.
//
// Left out: the fixed channels from 20 up, of which all but the last serve the radio; and a channel's delay.
#include "nordic.h"

enum { CHEN = 0x500, CHENCLR = 0x508, CH = 0x510, CHG = 0x800, FORK = 0x910 };
enum { CHANNELS = 20, GROUPS = 6, RTC0_STARTS_TIMER0 = 31, TRIGGERS = 16 };
enum { PERIPHERALS = 0x40000, RTC0_COMPARE = 0x4000b140, TIMER0_START = 0x40008000 };

typedef struct {
    uint32_t enabled, groups[GROUPS], forks[32];
    uint32_t ends[2 * CHANNELS];  // for each channel, the addresses of its event and its task
} Ppi;

static uint32_t *find_register(Ppi *ppi, uint32_t offset) {
    if (offset >= CHEN && offset <= CHENCLR) return &ppi->enabled;
    if (offset - CH < sizeof ppi->ends) return &ppi->ends[(offset - CH) / 4];
    if (offset - CHG < sizeof ppi->groups) return &ppi->groups[(offset - CHG) / 4];
    if (offset - FORK < sizeof ppi->forks) return &ppi->forks[(offset - FORK) / 4];
    return NULL;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const uint32_t *found = find_register(self->state, transfer->offset);
    transfer->value = found ? *found : 0;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Ppi *ppi = self->state;
    const uint32_t offset = transfer->offset;
    uint32_t *found = find_register(ppi, offset);
    if (triggers_task(transfer) && offset / 8 < GROUPS) {  // each group has EN and DIS
        const uint32_t group = ppi->groups[offset / 8];
        ppi->enabled = offset % 8 ? ppi->enabled & ~group : ppi->enabled | group;
    } else if (found) {
        *found = found == &ppi->enabled ? set_or_cleared(*found, CHEN, transfer) : merged(*found, transfer);
    }
    return true;
}

static void trigger(Peripheral *self, uint32_t task) {
    if (task / BLOCK_SIZE - PERIPHERALS < 0x100 && task % BLOCK_SIZE < EVENTS) bus_write(self, task, 4, 1);
}

// The channels act together, so one that a task switches on or off here is not affected until the next event.
static void hear(Peripheral *self, Signal signal, uint32_t event) {
    const Ppi *ppi = self->state;
    const uint32_t enabled = signal == SIGNAL_EVENT ? ppi->enabled : 0;
    for (uint32_t channel = 0; channel < CHANNELS && enabled >> channel; channel++) {
        if (!(enabled >> channel & 1) || ppi->ends[2 * channel] != event) continue;
        trigger(self, ppi->ends[2 * channel + 1]);
        trigger(self, ppi->forks[channel]);
    }
    if (enabled >> RTC0_STARTS_TIMER0 && event == RTC0_COMPARE) {
        trigger(self, TIMER0_START);
        trigger(self, ppi->forks[RTC0_STARTS_TIMER0]);
    }
}

const Model nrf_ppi = {
    .type = "nrf-ppi",
    .size = BLOCK_SIZE,
    .state_size = sizeof(Ppi),
    .read = read,
    .write = write,
    .hear = hear,
};

static bool read_egu(Peripheral *self, Transfer *transfer) {
    return block_read(self, self->state, transfer, false);
}

static bool write_egu(Peripheral *self, const Transfer *transfer) {
    if (triggers_task(transfer) && transfer->offset < 4 * TRIGGERS)
        raise_event(self, self->state, EVENTS + transfer->offset);
    return block_write(self, self->state, transfer);
}

const Model nrf_egu = {
    .type = "nrf-egu",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Block),
    .read = read_egu,
    .write = write_egu,
};
