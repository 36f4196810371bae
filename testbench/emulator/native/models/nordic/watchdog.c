// Nordic's WDT: the chapter of that name in the nRF52840 Product Specification. It runs on through a reset by
// software.
//
// Left out: the pause while the processor sleeps. A watchdog that is set to pause never bites here. A reset
// by software gives it a whole period anew.
#include "nordic.h"

enum { START = 0x00, TIMEOUT = 0x100, RUNSTATUS = 0x400, REQSTATUS = 0x404 };
enum { CRV = 0x504, RREN = 0x508, CONFIG = 0x50c, RR = 0x600 };
enum { RUNS_IN_SLEEP = 1, RELOAD = 0x6e524635, REQUESTS = 8, LEAST_RELOAD = 0xf, WARNING_TICKS = 2 };

typedef struct {
    uint32_t reload, requests, config, is_running;  // kept through a reset
    Block block;
    uint32_t awaited;  // the requests that must still come
    bool has_timed_out;
} Watchdog;

static void feed(Peripheral *self) {
    Watchdog *watchdog = self->state;
    const uint64_t ticks = later(watchdog->reload, LEAST_RELOAD) + 1;
    watchdog->awaited = watchdog->requests;
    if (watchdog->config & RUNS_IN_SLEEP && !watchdog->has_timed_out)
        watchdog_feed(self, clock_cycles(self, ticks, LOW_HERTZ), RESET_WATCHDOG);
}

static uint64_t starved(Peripheral *self) {
    Watchdog *watchdog = self->state;
    if (watchdog->has_timed_out || !watchdog->block.interrupts) return 0;
    watchdog->has_timed_out = true;
    raise_event(self, &watchdog->block, TIMEOUT);
    return clock_cycles(self, WARNING_TICKS, LOW_HERTZ);
}

static bool read(Peripheral *self, Transfer *transfer) {
    Watchdog *watchdog = self->state;
    switch (transfer->offset) {
    case RUNSTATUS: transfer->value = watchdog->is_running; return true;
    case REQSTATUS:
        transfer->value = watchdog->is_running ? watchdog->awaited : watchdog->requests;
        return true;
    case CRV: transfer->value = watchdog->reload; return true;
    case RREN: transfer->value = watchdog->requests; return true;
    case CONFIG: transfer->value = watchdog->config; return true;
    default: return block_read(self, &watchdog->block, transfer, false);
    }
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Watchdog *watchdog = self->state;
    const uint32_t offset = transfer->offset, request = index_in(offset, RR, REQUESTS);
    if (request < REQUESTS) {
        if (transfer->value != RELOAD || !(watchdog->awaited >> request & 1)) return true;
        watchdog->awaited &= ~(1u << request);
        if (!watchdog->awaited) feed(self);
        return true;
    }
    if (!watchdog->is_running) {
        if (offset == CRV) watchdog->reload = transfer->value;
        if (offset == RREN) watchdog->requests = transfer->value & 0xff;
        if (offset == CONFIG) watchdog->config = transfer->value;
        watchdog->is_running = offset == START && triggers_task(transfer);
        if (watchdog->is_running) feed(self);
    }
    return block_write(self, &watchdog->block, transfer);
}

static void reset(Peripheral *self, ResetCause cause) {
    Watchdog *watchdog = self->state;
    if (cause == RESET_SOFTWARE && watchdog->is_running) feed(self);
    else *watchdog = (Watchdog){.reload = UINT32_MAX, .requests = 1, .config = RUNS_IN_SLEEP};
}

const Model nrf_watchdog = {
    .type = "nrf-wdt",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Watchdog),
    .kept_size = offsetof(Watchdog, block),
    .reset = reset,
    .read = read,
    .write = write,
    .starved = starved,
};
