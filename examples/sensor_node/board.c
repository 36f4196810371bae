// The STM32G071 (RM0444) at 64 MHz: start-up, USART2 with a DMA ring, the ADC, the watchdog and flash.
#include "node.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_CR REGISTER(0x40021000)
#define RCC_CFGR REGISTER(0x40021008)
#define RCC_PLLCFGR REGISTER(0x4002100c)
#define RCC_IOPENR REGISTER(0x40021034)
#define RCC_AHBENR REGISTER(0x40021038)
#define RCC_APBENR1 REGISTER(0x4002103c)
#define RCC_APBENR2 REGISTER(0x40021040)
#define GPIOA_MODER REGISTER(0x50000000)
#define GPIOA_AFRL REGISTER(0x50000020)
#define USART_CR1 REGISTER(0x40004400)
#define USART_CR3 REGISTER(0x40004408)
#define USART_BRR REGISTER(0x4000440c)
#define USART_ISR REGISTER(0x4000441c)
#define USART_ICR REGISTER(0x40004420)
#define USART_RDR REGISTER(0x40004424)
#define USART_TDR REGISTER(0x40004428)
#define DMA_CCR REGISTER(0x40020008)
#define DMA_CNDTR REGISTER(0x4002000c)
#define DMA_CPAR REGISTER(0x40020010)
#define DMA_CMAR REGISTER(0x40020014)
#define DMAMUX_C0CR REGISTER(0x40020800)
#define ADC_ISR REGISTER(0x40012400)
#define ADC_CR REGISTER(0x40012408)
#define ADC_CFGR2 REGISTER(0x40012410)
#define ADC_CHSELR REGISTER(0x40012428)
#define ADC_DR REGISTER(0x40012440)
#define IWDG_KR REGISTER(0x40003000)
#define FLASH_ACR REGISTER(0x40022000)
#define FLASH_KEYR REGISTER(0x40022008)
#define FLASH_SR REGISTER(0x40022010)
#define FLASH_CR REGISTER(0x40022014)
#define SYST_CSR REGISTER(0xe000e010)
#define SYST_RVR REGISTER(0xe000e014)
#define NVIC_ISER REGISTER(0xe000e100)
#define FLASH_LOCK (1u << 31)

enum { CLOCK_HZ = 64000000, BAUD = 115200, TICK_MS = 10, RING_SIZE = 256 };
enum { PLL_ON = 1 << 24, PLL_READY = 1 << 25, FROM_PLL = 2 };
enum { USART_ON = 0xd, IDLE = 1 << 4, TXE = 1 << 7, RECEIVE_BY_DMA = 1 << 6, USART2_IRQ = 28, USART2_RX = 52 };
enum { DMA_ON = 1, CIRCULAR = 1 << 5, NEXT_ADDRESS = 1 << 7 };
enum { ADC_ON = 1, ADC_READY = 1, ADC_START = 1 << 2, ADC_DONE = 1 << 2, ADC_REGULATOR = 1 << 28 };
enum { FLASH_START = 0x08000000, PROGRAM = 1, ERASE = 2, START = 1 << 16, BUSY = 1 << 16, FLASH_ERRORS = 0xc3fa };

static volatile uint8_t ring[RING_SIZE];
static size_t ring_tail;
static volatile uint32_t uptime;

static void start_clock(void) {
    FLASH_ACR |= 2;            // wait states
    RCC_PLLCFGR = 0x30000802;  // the internal 16 MHz, times 8, divided by 2
    RCC_CR |= PLL_ON;
    while (!(RCC_CR & PLL_READY)) {}
    RCC_CFGR = FROM_PLL;
    while ((RCC_CFGR >> 3 & 7) != FROM_PLL) {}
}

void board_start(void) {
    start_clock();
    RCC_IOPENR |= 1;
    RCC_AHBENR |= 1;
    RCC_APBENR1 |= 1 << 17;
    RCC_APBENR2 |= 1 << 20;
    GPIOA_AFRL = 0x1100;  // PA2 and PA3 are USART2's
    GPIOA_MODER &= ~0x50u;

    DMAMUX_C0CR = USART2_RX;
    DMA_CPAR = (uint32_t)&USART_RDR;
    DMA_CMAR = (uint32_t)ring;
    DMA_CNDTR = RING_SIZE;
    DMA_CCR = NEXT_ADDRESS | CIRCULAR | DMA_ON;
    USART_BRR = CLOCK_HZ / BAUD;
    USART_CR3 = RECEIVE_BY_DMA;
    USART_CR1 = IDLE | USART_ON;
    NVIC_ISER = 1 << USART2_IRQ;

    ADC_CFGR2 = 1 << 30;  // half of the bus's clock
    ADC_CR = ADC_REGULATOR;
    ADC_CHSELR = 1;  // the sensor is on PA0
    ADC_CR = ADC_REGULATOR | ADC_ON;
    while (!(ADC_ISR & ADC_READY)) {}

    SYST_RVR = CLOCK_HZ / 1000 * TICK_MS - 1;
    SYST_CSR = 7;
    IWDG_KR = 0xcccc;  // with its settings from reset, it bites after 512 ms
}

void feed_watchdog(void) {
    IWDG_KR = 0xaaaa;
}

// A byte that comes just before this waits for the next tick.
void sleep_until_interrupt(void) {
    __asm__ volatile("wfi");
}

uint32_t milliseconds(void) {
    return uptime;
}

bool uart_read(uint8_t *byte) {
    const size_t head = (RING_SIZE - DMA_CNDTR) % RING_SIZE;
    if (ring_tail == head) return false;
    *byte = ring[ring_tail];
    ring_tail = (ring_tail + 1) % RING_SIZE;
    return true;
}

void uart_write(uint8_t byte) {
    while (!(USART_ISR & TXE)) {}
    USART_TDR = byte;
}

uint16_t sensor_read(void) {
    ADC_CR |= ADC_START;
    while (!(ADC_ISR & ADC_DONE)) {}
    return (uint16_t)ADC_DR;
}

static void unlock_flash(void) {
    FLASH_KEYR = 0x45670123;
    FLASH_KEYR = 0xcdef89ab;
    FLASH_SR = FLASH_ERRORS;
}

static void await_and_lock_flash(void) {
    while (FLASH_SR & BUSY) {}
    FLASH_CR = FLASH_LOCK;
}

void flash_erase(const volatile void *page) {
    unlock_flash();
    FLASH_CR = ERASE | ((uint32_t)page - FLASH_START) / FLASH_PAGE_SIZE << 3;
    FLASH_CR |= START;
    await_and_lock_flash();
}

void flash_program(const volatile void *at, uint32_t low, uint32_t high) {
    unlock_flash();
    FLASH_CR = PROGRAM;
    REGISTER(at) = low;
    REGISTER((uint32_t)at + 4) = high;
    await_and_lock_flash();
}

static void on_tick(void) {
    uptime += TICK_MS;
}

// The line has gone idle. Waking the main loop is all that this is for.
static void on_usart(void) {
    USART_ICR = IDLE;
}

static void on_fault(void) {
    for (;;) {}
}

extern uint32_t stack_top[], bss_start[], bss_end[];

_Noreturn void reset_handler(void) {
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    run_node();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[16 + 32] = {
    stack_top, reset_handler, on_fault, on_fault, [15] = on_tick, [16 + USART2_IRQ] = on_usart,
};
