// ST's calendar: RM0090 (STM32F4), section 26, and the layout of RM0444 (STM32G0), section 30.
//
// It counts true seconds, whatever its clock and prescalers are. After a reset it goes on from the time that
// was last set, so that every reset leads to the same state.
//
// Left out: alarms, the wake-up timer, time stamps, calibration, summer time and write protection.
#include "model.h"

enum { TR = 0x00, DR = 0x04, ISR = 0x0c, PRER = 0x10, CR = 0x08, SSR = 0x28, SIZE = 0x50 };
enum { G0_SSR = 0x08, G0_CR = 0x18, G0_SIZE = 0x60 };
enum { WRITABLE = 7, INITS = 0x10, RSF = 0x20, INITF = 0x40, INIT = 0x80 };  // ISR
enum { TWELVE_HOURS = 0x40, ALARMS_AND_WAKE_UP = 0x700 };                    // CR
enum { PM = 1 << 22, DAY = 86400, TICKS = 32768 };

typedef struct {
    uint32_t time, date, prescalers, format;  // as they were set
    uint64_t set_at;                          // a reset clears this, and what follows
    uint32_t registers[G0_SIZE / 4];
    bool is_stopped, is_g0;
} Rtc;

static uint32_t from_bcd(uint32_t digits) {
    return (digits >> 4 & 0xf) * 10 + (digits & 0xf);
}

static uint32_t to_bcd(uint32_t number) {
    return number / 10 << 4 | number % 10;
}

static uint32_t next_date(uint32_t date) {
    uint32_t day = from_bcd(date & 0x3f), month = from_bcd(date >> 8 & 0x1f), year = from_bcd(date >> 16);
    const uint32_t days = month == 2 ? 28 + (year % 4 == 0) : 30 + (month + month / 8) % 2;
    if (++day > days) {
        day = 1;
        year += month / 12;
        month = month % 12 + 1;
    }
    return to_bcd(year % 100) << 16 | ((date >> 13 & 7) % 7 + 1) << 13 | to_bcd(month) << 8 | to_bcd(day);
}

static uint64_t ticks(const Peripheral *self) {
    const Rtc *rtc = self->state;
    return rtc->is_stopped ? 0 : clock_ticks(self, TICKS) - rtc->set_at;
}

static void calendar(const Peripheral *self, uint32_t *time, uint32_t *date) {
    const Rtc *rtc = self->state;
    uint32_t hour = from_bcd(rtc->time >> 16 & 0x3f);
    if (rtc->format) hour = hour % 12 + (rtc->time & PM ? 12 : 0);
    uint64_t seconds =
        hour * 3600 + from_bcd(rtc->time >> 8) * 60 + from_bcd(rtc->time) + ticks(self) / TICKS;
    for (*date = rtc->date; seconds >= DAY; seconds -= DAY) *date = next_date(*date);
    hour = (uint32_t)seconds / 3600;
    *time = rtc->format ? (hour >= 12 ? PM : 0) | to_bcd((hour + 11) % 12 + 1) << 16 : to_bcd(hour) << 16;
    *time |= to_bcd(seconds / 60 % 60) << 8 | to_bcd(seconds % 60);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Rtc *rtc = self->state;
    const uint32_t offset = transfer->offset, steps = (rtc->prescalers & 0x7fff) + 1;
    uint32_t time, date;
    if (offset == TR || offset == DR) {
        clock_observed(self);
        calendar(self, &time, &date);
        transfer->value = offset == TR ? time : date;
    } else if (offset == (rtc->is_g0 ? G0_SSR : SSR)) {
        clock_observed(self);
        transfer->value = steps - 1 - (uint32_t)(ticks(self) % TICKS * steps / TICKS);
    } else if (offset == ISR) {
        transfer->value = WRITABLE | (rtc->date >> 16 ? INITS : 0) | (rtc->is_stopped ? INIT | INITF : RSF);
    } else if (offset == PRER) {
        transfer->value = rtc->prescalers;
    } else {
        transfer->value =
            rtc->registers[offset / 4] | (offset == (rtc->is_g0 ? G0_CR : CR) ? rtc->format : 0);
    }
    return true;
}

static void set_stopped(Peripheral *self, bool is_stopped) {
    Rtc *rtc = self->state;
    if (is_stopped == rtc->is_stopped) return;
    if (is_stopped) calendar(self, &rtc->time, &rtc->date);
    rtc->is_stopped = is_stopped;
    rtc->set_at = clock_ticks(self, TICKS);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Rtc *rtc = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == ISR && transfer->lanes & INIT) set_stopped(self, transfer->value & INIT);
    if (offset == TR && rtc->is_stopped) rtc->time = merged(rtc->time, transfer) & 0x7f7f7f;
    if (offset == DR && rtc->is_stopped) rtc->date = merged(rtc->date, transfer) & 0xffff3f;
    if (offset == PRER && rtc->is_stopped) rtc->prescalers = merged(rtc->prescalers, transfer);
    rtc->registers[offset / 4] = merged(rtc->registers[offset / 4], transfer);
    if (offset == (rtc->is_g0 ? G0_CR : CR)) {
        rtc->format = merged(rtc->format, transfer) & TWELVE_HOURS;
        if (transfer->value & ALARMS_AND_WAKE_UP)
            left_out(self, "uses the RTC's alarms or its wake-up timer");
    }
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    Rtc *rtc = self->state;
    if (cause == RESET_POWER) {
        rtc->date = 0x2101;
        rtc->prescalers = 0x7f00ff;
    }
    rtc->set_at = clock_ticks(self, TICKS);
}

static void reset_g0(Peripheral *self, ResetCause cause) {
    ((Rtc *)self->state)->is_g0 = true;
    reset(self, cause);
}

#define BOTH_LAYOUTS \
    .state_size = sizeof(Rtc), .kept_size = offsetof(Rtc, set_at), .read = read, .write = write

const Model stm32_rtc = {.type = "stm32-rtc", .size = SIZE, .reset = reset, BOTH_LAYOUTS};
const Model stm32_rtc_g0 = {.type = "stm32-rtc-g0", .size = G0_SIZE, .reset = reset_g0, BOTH_LAYOUTS};
