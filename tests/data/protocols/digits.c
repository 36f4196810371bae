// A device for mps2-an385 that only listens to NMEA sentences, and gathers each number's digits in an integer.
// Without CHECKED, a long number overflows that integer.
#include <stdint.h>

#define UART_DATA (*(volatile uint32_t *)0x40004000)
#define UART_STATE (*(volatile uint32_t *)0x40004004)
#define UART_CONTROL (*(volatile uint32_t *)0x40004008)

enum { RX_FULL = 2, TX_AND_RX_ENABLE = 3 };

static volatile int32_t latest;

__attribute__((noinline)) static int32_t with_digit(int32_t value, int32_t digit) {
#ifdef CHECKED
    if (value > (INT32_MAX - digit) / 10) return value;
#endif
    return value * 10 + digit;
}

_Noreturn void reset_handler(void) {
    UART_CONTROL = TX_AND_RX_ENABLE;
    for (int32_t value = 0;;) {
        while (!(UART_STATE & RX_FULL)) {}
        uint8_t byte = (uint8_t)UART_DATA;
        if (byte >= '0' && byte <= '9') {
            latest = value = with_digit(value, byte - '0');
        } else if (byte != '.') {
            value = 0;
        }
    }
}

_Noreturn void fault_handler(void) {
    for (;;) {}
}

extern uint32_t stack_top[];

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack_top;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset_handler, fault_handler, fault_handler};
