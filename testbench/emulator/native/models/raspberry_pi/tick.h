// The tick that the watchdog's block makes for itself and for the timer: RP2040 Datasheet, section 4.7.2.
#pragma once

#include "model.h"

enum { WATCHDOG_TICK = 0x2c, TICK_CYCLES = 0x1ff, TICK_ENABLE = 1 << 9 };

// 0 while it is off. Until firmware sets its divisor, it has 1 MHz.
static inline uint32_t tick_hertz(uint32_t tick, uint32_t crystal) {
    if (!(tick & TICK_ENABLE)) return 0;
    return tick & TICK_CYCLES ? crystal / (tick & TICK_CYCLES) : 1000000;
}
