// Sets its stack to the last byte of a page, as many linker scripts do, and then sends that register's lowest
// byte for each byte that it gets. It is for the mps2-an385.
#include <stdint.h>

#define UART ((volatile uint32_t *)0x40004000)
enum { DATA, STATE, CONTROL, RECEIVED = 2, SENDS_AND_RECEIVES = 3 };

__attribute__((used, noinline)) static void serve(void) {
    UART[CONTROL] = SENDS_AND_RECEIVES;
    for (;;) {
        volatile uint32_t on_the_stack = 0;
        while (!(UART[STATE] & RECEIVED)) continue;
        on_the_stack = UART[DATA];
        UART[DATA] = (uintptr_t)&on_the_stack & 0xff;
    }
}

__attribute__((naked)) void reset_handler(void) {
    __asm__("ldr r0, =0x20000fff\n mov sp, r0\n bl serve\n .ltorg");
}

__attribute__((section(".vectors"), used)) static const struct {
    uintptr_t stack_top;
    void (*reset)(void);
} vectors = {0x20000fff, reset_handler};
