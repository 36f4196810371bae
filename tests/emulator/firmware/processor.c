// Tries one rule of the Cortex-M for each letter that it is sent, and answers with a word if it survives.
// With -DEARLY_FLOAT it uses the FPU while it boots, after `system_init` has switched it on.
#include "mps2.h"

#define CCR REGISTER(0xe000ed14)
#define SHCSR REGISTER(0xe000ed24)
#define CFSR REGISTER(0xe000ed28)
#define MPU_CTRL REGISTER(0xe000ed94)
#define MPU_RNR REGISTER(0xe000ed98)
#define MPU_RBAR REGISTER(0xe000ed9c)
#define MPU_RASR REGISTER(0xe000eda0)
#define STIR REGISTER(0xe000ef00)
#define FPCCR REGISTER(0xe000ef34)
#define MVFR0 REGISTER(0xe000ef40)
#define BARRIER() __asm__ volatile("dsb; isb" ::: "memory")
#define NOINLINE __attribute__((noinline))

enum { USERSETMPEND = 2, UNALIGN_TRP = 8, DIV_0_TRP = 16 };
enum { MPU_ON = 1, MPU_BACKGROUND = 4, RBAR_VALID = 16 };
enum { NO_ACCESS = 0, PRIVILEGED_ONLY = 1 << 24, FULL_ACCESS = 3 << 24, READ_ONLY = 6 << 24, NEVER_RUN = 1 << 28 };

extern uint32_t __stack_top[];
__attribute__((section(".bss.minrpc_stack"), used)) static uint64_t stack[256];
__attribute__((aligned(1024))) volatile uint32_t area[256];
volatile uint32_t seen, zero, one;
volatile uint8_t *volatile pointer;

static void park(void) {
    for (;;) {}
}

static void on_svc(void) {
    seen = SHCSR;
}

static void on_pendsv(void) {
    seen = (uint32_t)__builtin_return_address(0);
}

static void pend(void) {
    ICSR = PENDSV_SET;
    BARRIER();
}

static void drop_privilege(void) {
    __asm__ volatile("msr control, %0; isb" ::"r"(1) : "memory");
}

static void set_region(uint32_t index, const volatile void *start, uint32_t size, uint32_t rights) {
#if __ARM_ARCH >= 8  // it has no region without access, so that one is read-only
    MPU_RNR = index;
    MPU_RBAR = (uint32_t)start | (rights == FULL_ACCESS ? 2 : 4);
    MPU_RASR = ((uint32_t)start + size - 32) | 1;
#else
    MPU_RBAR = (uint32_t)start | RBAR_VALID | index;
    MPU_RASR = rights | (__builtin_ctz(size) - 1) << 1 | 1;
#endif
}

static void start_mpu(uint32_t flags) {
    MPU_CTRL = MPU_ON | flags;
    BARRIER();
}

static void guard(const volatile void *start, uint32_t size, uint32_t rights) {
    set_region(0, start, size, rights);
    start_mpu(MPU_BACKGROUND);
}

NOINLINE static uint32_t load(const volatile void *address) {
    return *(const volatile uint32_t *)address;  // at: load
}

NOINLINE static void store(volatile void *address) {
    *(volatile uint32_t *)address = 7;  // at: store
}

NOINLINE static uint32_t divide(uint32_t divisor) {
    uint32_t result = 7;
#if __ARM_ARCH >= 7
    __asm__ volatile("udiv %0, %0, %1" : "+r"(result) : "r"(divisor));  // at: divide
#endif
    return result + divisor;
}

NOINLINE static void load_many(const volatile void *address) {
    __asm__ volatile("ldmia %0!, {r2, r3}" : "+l"(address)::"r2", "r3");  // at: load_many
}

NOINLINE static uint32_t scale(void) {
#ifdef __ARM_FP
    __asm__ volatile("vadd.f32 s0, s0, s0" ::: "s0");  // at: scale
#endif
    return one;
}

// As an RTOS does at each switch: the guard moves to the next stack, and the last one is open again.
static uint32_t move_guards(uint32_t turns) {
    uint32_t sum = 0;
    for (uint32_t turn = 0; turn < turns; turn++) {
        const uint32_t guarded = turn % 4 * 64;
        guard(&area[guarded], 32, NO_ACCESS);
        area[(guarded + 192) % 256] = turn;
        sum += area[(guarded + 192) % 256] + area[guarded + 8];
    }
    return sum;
}

static uint32_t try_mpu(uint8_t letter) {
    switch (letter) {
    case 'A': store(area); guard(area, 32, NO_ACCESS); return load(area);
    case 'B': store(area); guard(area, 1024, READ_ONLY); store(area + 1); return 0;
    case 'C': store(area); guard(area, 32, READ_ONLY); store(area + 8); return load(area) + load(area + 8);
    case 'D': return move_guards(1000);
    case 'E': move_guards(6); store(area + 64); return 0;
    case 'F': guard(area, 1024, PRIVILEGED_ONLY); store(area); return load(area);
    case 'G':  // all is open but `area`
        set_region(0, 0, 1u << 31, FULL_ACCESS);
        set_region(1, area, 1024, PRIVILEGED_ONLY);
        start_mpu(0);
        store(area);
        drop_privilege();
        return load(area);
    case 'H': guard(area, 256, NO_ACCESS | 2 << 8); store(area + 8); return load(area + 8);  // a subregion is off
    case 'I': guard(area, 32, NO_ACCESS); MPU_CTRL = 0; BARRIER(); store(area); return load(area);
    case 'J':
        guard(area, 32, NO_ACCESS);
#if __ARM_ARCH >= 7
        __asm__ volatile("cpsid f" ::: "memory");
#endif
        store(area);
        return load(area);
    case 'K':
        guard(area, 64, NO_ACCESS);
        __asm__ volatile("msr psp, %0; msr control, %1; isb; 1: push {r0}; b 1b" ::"r"(area + 32), "r"(2));
        return 0;
    case 'L':  // the frame of an exception does not fit
        guard(area, 64, NO_ACCESS);
        __asm__ volatile("msr psp, %0; msr control, %1; isb; svc 0" ::"r"(area + 18), "r"(2));
        return 0;
    case 'M': guard(0, 0x10000, READ_ONLY | NEVER_RUN); return load(area);
    case 'N':  // a device, and an unaligned word, on pages that are guarded in part
        set_region(1, &UART_DATA + 8, 32, NO_ACCESS);
        guard(area, 32, NO_ACCESS);
        store(pointer + 32);
        return load(pointer + 32);
    default: return 0;
    }
}

#if __ARM_ARCH >= 7
static uint32_t store_exclusive(int interrupts) {
    uint32_t failed;
    __asm__ volatile("ldrex %0, [%1]" : "=r"(failed) : "r"(area));
    if (interrupts) pend();
    __asm__ volatile("strex %0, %2, [%1]" : "=&r"(failed) : "r"(area), "r"(1) : "memory");
    return failed;
}

#define WITH(address, code) __asm__ volatile(code::"r"(address), "r"(zero) : "r2", "r3", "cc", "memory")

static uint32_t try_main_extension(uint8_t letter) {
    switch (letter) {
    case 'a': WITH(pointer, "ldrd r2, r3, [%0]"); return 0;                          // at: a
    case 'b': WITH(pointer, "strd r2, r3, [%0, #8]"); return 0;                      // at: b
    case 'c': WITH(pointer, "stm.w %0, {r2, r3}"); return 0;                         // at: c
    case 'd': WITH(area, "b 1f; 1: add r2, %0, #1; ldrd r2, r3, [r2]"); return 0;    // at: d
    case 'e': WITH(&pointer, "b 1f; 1: ldr r2, [%0]; ldrd r2, r3, [r2]"); return 0;  // at: e
    case 'f': WITH(pointer, "cmp %1, #0; it eq; ldrdeq r2, r3, [%0]"); return 0;     // at: f
    case 'g': WITH(pointer, "ldrex r2, [%0]"); return 0;                             // at: g
    case 'h': WITH(pointer, "cmp %1, #0; it ne; ldrdne r2, r3, [%0]"); return 1;
    case 'i': WITH(pointer, "b 1f; 1: add r2, %0, #3; ldrd r2, r3, [r2]"); return 1;
    case 'j': return store_exclusive(0);
    case 'k': return store_exclusive(1);
    default: return 0;
    }
}
#endif

static uint32_t try(uint8_t letter) {
    switch (letter) {
    case 'l': load_many(area); load_many(pointer); return 0;
    case 'm': store(pointer); return load(pointer);
    case 'n': load(pointer); CCR |= UNALIGN_TRP; BARRIER(); return load(pointer);
    case 'o': CCR |= UNALIGN_TRP | DIV_0_TRP; BARRIER(); return load(area) + *pointer + divide(one);
    case 'p': return divide(zero);
    case 'q': divide(zero); CCR |= DIV_0_TRP; BARRIER(); return divide(zero);
    case 'r': return scale();
    case 's': enable_fpu(); return scale();
    case 't': enable_fpu(); scale(); CPACR = 0; BARRIER(); return scale();
#ifdef __ARM_FP
    case 'u': enable_fpu(); __asm__ volatile("vldr s0, [%0]" ::"r"(pointer) : "s0"); return 0;  // at: u
#endif
    case 'v': store(&NVIC_ICER); drop_privilege(); store(&NVIC_ICER); return 0;
    case 'w': CCR |= USERSETMPEND; drop_privilege(); store(&STIR); __asm__ volatile("svc 0" ::: "memory"); return seen;
    case '0': return CCR;
    case '1': SHCSR |= 1 << 16; __asm__ volatile("svc 0" ::: "memory"); return seen;
    case '2': return FPCCR & 0xc0000000;
    case '3': return MVFR0;
    case '4': enable_fpu(); scale(); pend(); return seen;
    case '5': enable_fpu(); FPCCR = 0; BARRIER(); scale(); pend(); return seen;
    case '6': CFSR = 0xffffffff; return CFSR;
    default: break;
    }
#if __ARM_ARCH >= 7
    if (letter >= 'a') return try_main_extension(letter);
#endif
    return try_mpu(letter);
}

NOINLINE void system_init(void) {
    enable_fpu();
}

void reset_handler(void) {
#ifdef EARLY_FLOAT
    system_init();
    scale();
#endif
    one = 1;
    pointer = (volatile uint8_t *)area + 1;
    UART_BAUD_DIVIDER = CLOCK_HZ / BAUD;
    UART_CONTROL = UART_TX | UART_RX;
    put('>');
    for (;;) {
        while (!(UART_STATE & UART_RX)) {}
        const uint32_t result = try(UART_DATA);
        for (int shift = 0; shift < 32; shift += 8) put(result >> shift);
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    __stack_top, reset_handler, [2 ... 6] = park, [11] = on_svc, [14] = on_pendsv,
};
