// The ROM's floating-point functions, single and double: RP2040 Datasheet, section 2.8.3.2.
//
// As there, a denormal is 0 and a NaN is infinite, both in and out. Conversions to integers round down and
// saturate, and all else rounds to the nearest even. A single is computed as a double, whose second rounding
// changes no sum, product, quotient or root.
//
// Left out: the ROM's own errors in the last bits of the scientific functions, which come from the host's
// library here, and their limited range of angles. The sign of an infinity that stands for a NaN is a guess.
#include "rom_float.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, SQRT = 6, TO_INT, TO_UINT = 9, FROM_INT = 11, FROM_UINT = 13 };
enum { COS = 15, SIN, TAN, SINCOS, EXP, LN, COMPARE, ATAN2 };
enum { FROM_INT64 = 23, FROM_UINT64 = 25, TO_INT64 = 27, TO_UINT64 = 29, TO_OTHER_WIDTH = 31 };
enum { FARTHEST_POINT = 4096 };  // beyond it, every result is 0 or infinite

static double plain(double value, bool is_double) {
    if (isnan(value)) return copysign(INFINITY, value);
    return fabs(value) < (is_double ? DBL_MIN : FLT_MIN) ? copysign(0, value) : value;
}

static double get(const uint32_t *r, uint32_t argument, bool is_double) {
    double wide;
    float narrow;
    if (is_double) {
        memcpy(&wide, r + 2 * argument, sizeof wide);
        return plain(wide, true);
    }
    memcpy(&narrow, r + argument, sizeof narrow);
    return isnan(narrow) ? (r[argument] >> 31 ? -INFINITY : INFINITY) : plain(narrow, false);
}

// Hosts disagree on the sign of a NaN that they make.
static void put(uint32_t *r, uint32_t result, bool is_double, double value) {
    if (isnan(value)) value = INFINITY;
    const double wide = plain(value, true);
    const float narrow = (float)plain((float)value, false);
    if (is_double) memcpy(r + 2 * result, &wide, sizeof wide);
    else memcpy(r + result, &narrow, sizeof narrow);
}

static int fraction_bits(uint32_t argument) {
    const int32_t bits = (int32_t)argument;
    return bits > FARTHEST_POINT ? FARTHEST_POINT : bits < -FARTHEST_POINT ? -FARTHEST_POINT : bits;
}

static void to_integer(uint32_t *r, bool is_double, int width, bool is_signed, bool is_fixed) {
    const double given = get(r, 0, is_double), limit = ldexp(1, width - is_signed);
    double value = floor(ldexp(given, is_fixed ? fraction_bits(r[is_double ? 2 : 1]) : 0));
    if (given < 0 && value == 0) value = -1;  // the scaling has underflowed
    const uint64_t most = UINT64_MAX >> (64 - width + is_signed);
    uint64_t result;
    if (value >= limit) result = most;
    else if (value >= 0) result = (uint64_t)value;
    else if (!is_signed) result = 0;
    else result = value <= -limit ? ~most : (uint64_t)(int64_t)value;
    memcpy(r, &result, (size_t)width / 8);
}

// 64 bits go straight to a single, as by way of a double they would be rounded twice.
static void from_integer(uint32_t *r, bool is_double, int width, bool is_signed, bool is_fixed) {
    const bool is_negative = is_signed && r[width / 32 - 1] >> 31;
    const uint32_t high = width == 64 ? r[1] : is_negative ? UINT32_MAX : 0;
    const uint64_t bits = (uint64_t)high << 32 | r[0], magnitude = is_negative ? -bits : bits;
    const double rounded = is_double ? (double)magnitude : (float)magnitude;
    put(r, 0, is_double,
        ldexp(is_negative ? -rounded : rounded, is_fixed ? -fraction_bits(r[width / 32]) : 0));
}

// Each conversion of integers is followed in the table by its form for fixed point.
static bool convert(uint32_t index, bool is_double, uint32_t *r) {
    const bool is_fixed = index % 2 == 0;
    switch (index - is_fixed) {
    case TO_INT: to_integer(r, is_double, 32, true, is_fixed); return true;
    case TO_UINT: to_integer(r, is_double, 32, false, is_fixed); return true;
    case TO_INT64: to_integer(r, is_double, 64, true, is_fixed); return true;
    case TO_UINT64: to_integer(r, is_double, 64, false, is_fixed); return true;
    case FROM_INT: from_integer(r, is_double, 32, true, is_fixed); return true;
    case FROM_UINT: from_integer(r, is_double, 32, false, is_fixed); return true;
    case FROM_INT64: from_integer(r, is_double, 64, true, is_fixed); return true;
    case FROM_UINT64: from_integer(r, is_double, 64, false, is_fixed); return true;
    default: return false;
    }
}

bool rom_float_call(uint32_t index, bool is_double, uint32_t r[4]) {
    const double a = get(r, 0, is_double), b = get(r, 1, is_double);
    double result;
    switch (index) {
    case ADD: result = a + b; break;
    case SUBTRACT: result = a - b; break;
    case MULTIPLY: result = a * b; break;
    case DIVIDE: result = a / b; break;
    case SQRT: result = a < 0 ? -INFINITY : sqrt(a); break;
    case COS: result = cos(a); break;
    case SIN:  // pico-sdk's sincosf counts on the cosine beside it
    case SINCOS:
        result = sin(a);
        put(r, 1, is_double, cos(a));
        break;
    case TAN: result = tan(a); break;
    case EXP: result = exp(a); break;
    case LN: result = a <= 0 ? -INFINITY : log(a); break;
    case ATAN2: result = atan2(a, b); break;
    case COMPARE: r[0] = (uint32_t)((a > b) - (a < b)); return true;
    case TO_OTHER_WIDTH: put(r, 0, !is_double, a); return true;
    default: return convert(index, is_double, r);
    }
    put(r, 0, is_double, result);
    return true;
}
