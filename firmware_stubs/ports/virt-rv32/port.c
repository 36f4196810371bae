// An RV32IMAC hart of QEMU's virt machine, in machine mode, on its NS16550 UART.
#include <minrpc.h>

#include "../bare_metal.h"

#define UART_DATA (*(volatile uint8_t *)0x10000000)
#define UART_FIFO_CONTROL (*(volatile uint8_t *)0x10000002)
#define UART_LINE_CONTROL (*(volatile uint8_t *)0x10000003)
#define UART_LINE_STATUS (*(volatile uint8_t *)0x10000005)
#define MTIME_LOW (*(volatile uint32_t *)0x0200bff8)

enum { FIFO_ENABLE = 1, FIFO_DEPTH = 16, LINE_8N1 = 3 };
enum { STATUS_RX_READY = 0x01, STATUS_TX_EMPTY = 0x20 };
enum { CLOCK_HZ = 10000000 };

static uint8_t uart_read(void) {
    while (!(UART_LINE_STATUS & STATUS_RX_READY)) {}
    return UART_DATA;
}

void minrpc_port_write(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        while (i % FIFO_DEPTH == 0 && !(UART_LINE_STATUS & STATUS_TX_EMPTY)) {}
        UART_DATA = bytes[i];
    }
}

// The low word wraps every 429 s, which is therefore the longest time that can be measured.
uint64_t minrpc_port_nanoseconds(void) {
    static uint64_t ticks;
    ticks += MTIME_LOW - (uint32_t)ticks;
    return ticks * (1000000000 / CLOCK_HZ);
}

// It uses no stack, which may be what has failed.
__attribute__((naked, aligned(4))) void fault_handler(void) {
    __asm__("j .");
}

// Code lies right below the stack, so this also makes a stack overflow fault.
static void protect_flash(void) {
    enum { READ = 0x01, EXECUTE = 0x04, POWER_OF_TWO_RANGE = 0x18, LOCKED = 0x80 };
    const uint32_t start = 0x80000000, size = 4 << 20;
    __asm__ volatile("csrw pmpaddr0, %0" : : "r"((start + size / 2 - 1) >> 2));
    __asm__ volatile("csrw pmpcfg0, %0" : : "r"(READ | EXECUTE | POWER_OF_TWO_RANGE | LOCKED));
}

_Noreturn void serve_for_ever(void) {
    __asm__ volatile("csrw mtvec, %0" : : "r"(fault_handler));
    protect_flash();
    initialize_ram();
    UART_LINE_CONTROL = LINE_8N1;
    UART_FIFO_CONTROL = FIFO_ENABLE;
    minrpc_start();
    for (;;) minrpc_receive(uart_read());
}

__attribute__((naked, section(".boot"))) void reset_handler(void) {
    __asm__("la sp, __stack_top\n"
            "j serve_for_ever");
}
