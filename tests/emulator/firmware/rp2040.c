// Starts an RP2040's clocks and UART0, and echoes:
//   by default      by polling
//   -DBY_INTERRUPT  from a handler, which notes the causes in `causes`
//   -DBY_DMA        from a ring that DMA fills, and through DMA
// With -DCALLS it takes five words instead, a function and r0 to r3, and answers with r0 to r3 after the call.
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SET(address) REGISTER((address) + 0x2000)
#define CLEAR(address) REGISTER((address) + 0x3000)

enum { CLK_SYS = 0x4000803c, CLK_PERI = 0x40008048, RESETS = 0x4000c000, XOSC = 0x40024000, PLL = 0x40028000 };
enum { DR = 0x40034000, FR = DR + 0x18, IBRD = DR + 0x24, LCR_H = DR + 0x2c, CR = DR + 0x30 };
enum { IMSC = DR + 0x38, MIS = DR + 0x40, DMACR = DR + 0x48, RXFE = 1 << 4, TXFF = 1 << 5, UART0_IRQ = 20 };
enum { RX_CHANNEL = 0x50000000, TX_CHANNEL = 0x50000040, DMA_BUSY = 1 << 24 };
#define DIVIDER 0xd0000060
#define NVIC_ISER 0xe000e100

extern uint32_t stack_top[];
volatile uint8_t causes[8], cause_count;

static uint8_t get(void) {
    while (REGISTER(FR) & RXFE) {}
    return REGISTER(DR);
}

static void put(uint8_t byte) {
    while (REGISTER(FR) & TXFF) {}
    REGISTER(DR) = byte;
}

static void on_uart(void) {
    causes[cause_count++ % 8] = REGISTER(MIS);
    while (!(REGISTER(FR) & RXFE)) put(get());
}

static void start(void) {
    const uint32_t needed = 1 << 2 | 1 << 12 | 1 << 22;  // DMA, PLL_SYS and UART0
    CLEAR(RESETS) = needed;
    while (~REGISTER(RESETS + 8) & needed) {}
    SET(XOSC) = 0xfab << 12;
    while (!(REGISTER(XOSC + 4) >> 31)) {}
    REGISTER(PLL + 8) = 125;
    CLEAR(PLL + 4) = 0x29;
    while (!(REGISTER(PLL) >> 31)) {}
    REGISTER(PLL + 12) = 6 << 16 | 2 << 12;
    SET(CLK_SYS) = 1;
    while (REGISTER(CLK_SYS + 8) != 2) {}
    SET(CLK_PERI) = 1 << 11;
    REGISTER(DIVIDER) = 125000000;
    REGISTER(DIVIDER + 4) = 16 * 115200;
    REGISTER(IBRD) = REGISTER(DIVIDER + 16);
    REGISTER(LCR_H) = 0x70;  // 8 bits, with FIFOs
    REGISTER(DMACR) = 3;     // as drivers do, whether they use DMA or not
    SET(CR) = 1;
}

#if defined(CALLS)
__attribute__((naked)) static void call(__attribute__((unused)) uint32_t *words) {
    __asm__("push {r4, r5, lr}\n mov r4, r0\n ldm r4!, {r5}\n ldm r4!, {r0-r3}\n subs r4, #16\n"
            "blx r5\n stm r4!, {r0-r3}\n pop {r4, r5, pc}");
}

static void serve(void) {
    uint32_t words[5];
    for (unsigned at = 0; at < sizeof words; at++) ((uint8_t *)words)[at] = get();
    call(words);
    for (unsigned at = 4; at < sizeof words; at++) put(((uint8_t *)words)[at]);
}
#elif defined(BY_INTERRUPT)
static void serve(void) {
    SET(IMSC) = 0x50;
    REGISTER(NVIC_ISER) = 1 << UART0_IRQ;
    for (;;) __asm__("wfi");
}
#elif defined(BY_DMA)
static void serve(void) {
    static _Alignas(64) uint8_t ring[64];
    REGISTER(RX_CHANNEL) = DR;
    REGISTER(RX_CHANNEL + 4) = (uint32_t)ring;
    REGISTER(RX_CHANNEL + 8) = UINT32_MAX;
    REGISTER(RX_CHANNEL + 12) = 21 << 15 | 1 << 10 | 6 << 6 | 1 << 5 | 1;
    REGISTER(TX_CHANNEL) = (uint32_t)ring;
    REGISTER(TX_CHANNEL + 4) = DR;
    REGISTER(TX_CHANNEL + 0x10) = 20 << 15 | 1 << 11 | 6 << 6 | 1 << 4 | 1;
    for (;;) {
        while (REGISTER(TX_CHANNEL + 12) & DMA_BUSY) {}
        REGISTER(TX_CHANNEL + 0x1c) = (REGISTER(RX_CHANNEL + 4) - REGISTER(TX_CHANNEL)) % sizeof ring;
    }
}
#else
static void serve(void) {
    put(get());
}
#endif

void reset_handler(void) {
    cause_count = 0;
    start();
    for (;;) serve();
}

__attribute__((section(".loader"), used)) static const uint32_t loader[64] = {0x4b32b500};
__attribute__((section(".boot"), used)) static const void *const vectors[16 + 32] = {
    stack_top,
    reset_handler,
    [16 + UART0_IRQ] = on_uart,
};
