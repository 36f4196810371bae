// Zig has no C library for bare metal. This is the part of <math.h> that its runtime defines, and three
// more functions that neural networks need. For the rest, build with a compiler that has a libm.
#ifndef MINRPC_MATH_H
#define MINRPC_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isfinite(x) __builtin_isfinite(x)
#define isinf(x) __builtin_isinf(x)
#define isnan(x) __builtin_isnan(x)
#define signbit(x) __builtin_signbit(x)

double ceil(double), floor(double), round(double), trunc(double), fabs(double), sqrt(double);
double exp(double), exp2(double), log(double), log2(double), log10(double);
double sin(double), cos(double), tan(double);
double fmax(double, double), fmin(double, double), fmod(double, double), fma(double, double, double);

float ceilf(float), floorf(float), roundf(float), truncf(float), fabsf(float), sqrtf(float);
float expf(float), exp2f(float), logf(float), log2f(float), log10f(float);
float sinf(float), cosf(float), tanf(float);
float fmaxf(float, float), fminf(float, float), fmodf(float, float), fmaf(float, float, float);

// These work in double precision, whose spare bits absorb the error of the plain formulas.

static inline float tanhf(float x) {
    return fabsf(x) < 1e-4f ? x : (float)(1 - 2 / (exp(2.0 * x) + 1));
}

static inline float erff(float x) {
    if (fabsf(x) > 4) return x < 0 ? -1 : 1;
    double square = (double)x * x, term = x, sum = x;
    for (int odd = 3; fabs(term) > 1e-10 * fabs(sum); odd += 2) {
        term *= 2 * square / odd;
        sum += term;
    }
    return (float)(1.1283791670955126 * exp(-square) * sum);  // the constant is 2 / sqrt(pi)
}

static inline float powf(float base, float exponent) {
    if (exponent == 0 || base == 1 || (base == -1 && isinf(exponent))) return 1;
    if (base < 0 && isfinite(base) && truncf(exponent) != exponent) return NAN;
    float size = (float)exp(exponent * log(fabsf(base)));
    return signbit(base) && fabsf(fmodf(exponent, 2)) == 1 ? -size : size;
}

#endif
