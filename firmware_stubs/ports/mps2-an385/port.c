// The Cortex-M3 of Arm's MPS2 board with the AN385 image, on UART0.
#include <minrpc.h>

#include "../bare_metal.h"

#define UART_DATA (*(volatile uint32_t *)0x40004000)
#define UART_STATE (*(volatile uint32_t *)0x40004004)
#define UART_CONTROL (*(volatile uint32_t *)0x40004008)
#define UART_BAUD_DIVIDER (*(volatile uint32_t *)0x40004010)
#define FPGAIO_COUNTER (*(volatile uint32_t *)0x40028018)

enum { STATE_TX_FULL = 1, STATE_RX_FULL = 2 };
enum { CONTROL_TX_ENABLE = 1, CONTROL_RX_ENABLE = 2 };
enum { CLOCK_HZ = 25000000, BAUD = 115200 };

static uint8_t uart_read(void) {
    while (!(UART_STATE & STATE_RX_FULL)) {}
    return (uint8_t)UART_DATA;
}

void minrpc_port_write(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        while (UART_STATE & STATE_TX_FULL) {}
        UART_DATA = bytes[i];
    }
}

// The counter wraps every 171 s, which is therefore the longest time that can be measured.
uint64_t minrpc_port_nanoseconds(void) {
    static uint64_t ticks;
    ticks += FPGAIO_COUNTER - (uint32_t)ticks;
    return ticks * (1000000000 / CLOCK_HZ);
}

_Noreturn void reset_handler(void) {
    initialize_ram();
    UART_BAUD_DIVIDER = CLOCK_HZ / BAUD;
    UART_CONTROL = CONTROL_TX_ENABLE | CONTROL_RX_ENABLE;
    minrpc_start();
    for (;;) minrpc_receive(uart_read());
}

// It uses no stack, which may be what has failed.
__attribute__((naked)) void fault_handler(void) {
    __asm__("b .");
}

__attribute__((section(".boot"), used)) static const struct {
    uint32_t *stack_top;
    void (*reset)(void);
    void (*faults[5])(void);  // NMI, HardFault, MemManage, BusFault, UsageFault
} vector_table = {
    __stack_top,
    reset_handler,
    {fault_handler, fault_handler, fault_handler, fault_handler, fault_handler},
};
