// Nordic's CLOCK and POWER, which share their registers: the chapters of those names in the nRF52840 Product
// Specification. An oscillator starts in 0.3 ms, and so long takes a calibration. A USB cable is plugged in.
//
// Left out: System OFF, warnings of the supply, and switching RAM off. Timers and RTCs count whether or not
// their oscillators were started.
#include "nordic.h"

enum { HFCLKSTART = 0x00, HFCLKSTOP = 0x04, LFCLKSTART = 0x08, LFCLKSTOP = 0x0c, CAL = 0x10 };
enum { CTSTART = 0x14, CTSTOP = 0x18 };
enum { HFCLKSTARTED = 0x100, LFCLKSTARTED = 0x104, DONE = 0x10c, CTTO = 0x110, CTSTARTED = 0x128 };
enum { CTSTOPPED = 0x12c, USBDETECTED = 0x11c, USBPWRRDY = 0x124 };
enum { RESETREAS = 0x400, HFCLKRUN = 0x408, HFCLKSTAT = 0x40c, LFCLKRUN = 0x414, LFCLKSTAT = 0x418 };
enum { LFCLKSRCCOPY = 0x41c, RAMSTATUS = 0x428, USBREGSTATUS = 0x438 };
enum { SYSTEMOFF = 0x500, LFCLKSRC = 0x518, GPREGRET = 0x51c, GPREGRET2 = 0x520, CTIV = 0x538 };
enum { RUNNING = 1 << 16, CRYSTAL = 1, VBUSDETECT = 1, OUTPUTRDY = 2, ALL_RAM = 0xf };
enum { HIGH_ALARM, LOW_ALARM, CALIBRATION_ALARM, INTERVAL_ALARM, ALARMS };
enum { START_MICROSECONDS = 300, INTERVALS_A_SECOND = 4 };
enum { KEY_USB };

typedef struct {
    uint32_t reasons, retained[2];  // kept through a reset
    Block block;
    uint32_t low_source;
    bool is_awaited[ALARMS], high_runs, low_runs, has_usb_power;
} Clock;

static void start(Peripheral *self, uint32_t slot, uint64_t ticks, uint32_t hertz) {
    Clock *clock = self->state;
    if (!clock->is_awaited[slot]) alarm_after(self, slot, ticks, hertz);
    clock->is_awaited[slot] = true;
}

static void stop(Peripheral *self, uint32_t slot) {
    ((Clock *)self->state)->is_awaited[slot] = false;
    alarm_at(self, slot, NEVER);
}

static void finish(Peripheral *self, uint32_t slot) {
    static const uint32_t events[ALARMS] = {HFCLKSTARTED, LFCLKSTARTED, DONE, CTTO};
    Clock *clock = self->state;
    clock->is_awaited[slot] = false;
    clock->high_runs |= slot == HIGH_ALARM;
    clock->low_runs |= slot == LOW_ALARM;
    raise_event(self, &clock->block, events[slot]);
}

static void run_task(Peripheral *self, uint32_t task) {
    Clock *clock = self->state;
    switch (task) {
    case HFCLKSTART: start(self, HIGH_ALARM, START_MICROSECONDS, MICROSECONDS); break;
    case HFCLKSTOP:
        stop(self, HIGH_ALARM);
        clock->high_runs = false;
        break;
    case LFCLKSTART:
        clock->low_source = SETTING(&clock->block, LFCLKSRC) & 3;
        start(self, LOW_ALARM, START_MICROSECONDS, MICROSECONDS);
        break;
    case LFCLKSTOP:
        stop(self, LOW_ALARM);
        clock->low_runs = false;
        break;
    case CAL: start(self, CALIBRATION_ALARM, START_MICROSECONDS, MICROSECONDS); break;
    case CTSTART:
        start(self, INTERVAL_ALARM, later(SETTING(&clock->block, CTIV) & 0x7f, 1), INTERVALS_A_SECOND);
        raise_event(self, &clock->block, CTSTARTED);
        break;
    case CTSTOP:
        stop(self, INTERVAL_ALARM);
        raise_event(self, &clock->block, CTSTOPPED);
        break;
    }
}

static bool read(Peripheral *self, Transfer *transfer) {
    Clock *clock = self->state;
    const bool *is_awaited = clock->is_awaited;
    uint32_t *value = &transfer->value;
    switch (transfer->offset) {
    case RESETREAS: *value = clock->reasons; break;
    case HFCLKRUN: *value = clock->high_runs || is_awaited[HIGH_ALARM]; break;
    case HFCLKSTAT: *value = RUNNING | (clock->high_runs ? CRYSTAL : 0); break;
    case LFCLKRUN: *value = clock->low_runs || is_awaited[LOW_ALARM]; break;
    case LFCLKSTAT: *value = clock->low_runs ? RUNNING | clock->low_source : 0; break;
    case LFCLKSRCCOPY: *value = clock->low_source; break;
    case RAMSTATUS: *value = ALL_RAM; break;
    case USBREGSTATUS:
        *value = (self->settings[KEY_USB] ? VBUSDETECT : 0) | (clock->has_usb_power ? OUTPUTRDY : 0);
        break;
    case GPREGRET:
    case GPREGRET2: *value = clock->retained[transfer->offset == GPREGRET2]; break;
    default:
        return block_read(self, &clock->block, transfer,
                          is_awaited[HIGH_ALARM] || is_awaited[LOW_ALARM] || is_awaited[CALIBRATION_ALARM]);
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Clock *clock = self->state;
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (triggers_task(transfer)) run_task(self, offset);
    else if (offset == RESETREAS) clock->reasons &= ~value;
    else if (offset == GPREGRET || offset == GPREGRET2) clock->retained[offset == GPREGRET2] = value & 0xff;
    else if (offset == SYSTEMOFF && value & 1) unsupported(self, "switches the chip off");
    else return block_write(self, &clock->block, transfer);
    return true;
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    (void)value;
    Clock *clock = self->state;
    if (signal != SIGNAL_USB_ENABLED) return;
    clock->has_usb_power = true;
    raise_event(self, &clock->block, USBPWRRDY);
}

static void reset(Peripheral *self, ResetCause cause) {
    enum { RESETPIN = 1, DOG = 2, SREQ = 4 };
    Clock *clock = self->state;
    if (cause == RESET_PIN) clock->reasons |= RESETPIN;
    if (cause == RESET_WATCHDOG) clock->reasons |= DOG;
    if (cause == RESET_SOFTWARE) clock->reasons |= SREQ;
    else clock->retained[0] = clock->retained[1] = 0;
    if (self->settings[KEY_USB]) raise_event(self, &clock->block, USBDETECTED);
}

const Model nrf_clock = {
    .type = "nrf-clock",
    .keys = {[KEY_USB] = {"usb", 0, 0, 1}},
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Clock),
    .kept_size = offsetof(Clock, block),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = finish,
    .hear = hear,
};
