// What rom.c takes from rom_float.c.
#pragma once

#include "model.h"

enum { FLOAT_FUNCTIONS = 32 };  // in each of the two tables

// `index` is a place in the table. `r` has r0 to r3, and gets the result. False for a place with no function.
bool rom_float_call(uint32_t index, bool is_double, uint32_t r[4]);
