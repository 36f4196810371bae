// An STM32F1 that answers the line "p" with "ok" on USART1, for habits.toml. Each flag adds one habit of real
// firmware, sound or not.
//   -DRESTARTS          resets itself at a line that it does not know, as many assertion handlers do
//   -DRESTARTS_AT_BOOT  resets itself before it listens
//   -DNEVER_LISTENS     starts its tick, and then only idles
//   -DNEEDS_SENSOR      blinks for ever unless a sensor gives its id
//   -DCRASHES_AT_BOOT   prints a banner, and then jumps to nowhere
//   -DOTHER_PROTOCOL    takes every byte, and answers none
//   -DCOUNTS_POLLS      gives a line up after 20,000 empty polls, as a timeout with no timer does
//   -DSLOW_REPLY        waits 1.2 s before it answers the line "s"
//   -DABSENT_CARD       asks an SD card for 2 s while it boots
//   -DSENDS_BY_INTERRUPT  starts a reply, and only then marks it as under way
//   -DWAKES_TO_REPLY    sleeps for a tick, which it then switches off, before each reply
//   -DFEEDS_SELDOM      has a watchdog, which its polling loop feeds once in 100,000 turns
//   -DFORGETS_TO_FEED   has a watchdog, which it does not feed while it waits for the rest of a line
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

#define USART_SR REGISTER(0x40013800)
#define USART_DR REGISTER(0x40013804)
#define USART_CR1 REGISTER(0x4001380c)
#define SPI_CR1 REGISTER(0x40013000)
#define SPI_SR REGISTER(0x40013008)
#define SPI_DR REGISTER(0x4001300c)
#define WATCHDOG_KEY REGISTER(0x40003000)
#define NVIC_ISER1 REGISTER(0xe000e104)
#define GPIOC_ODR REGISTER(0x4001100c)
#define FSMC_SENSOR_ID REGISTER(0xa0000010)
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define AIRCR REGISTER(0xe000ed0c)

enum { RXNE = 0x20, TC = 0x40, TXE = 0x80, USART_ON = 0x200c, USART_IRQ = 37 };

extern uint32_t stack_top[];
static volatile uint32_t ticks;

static void on_tick(void) {
    ticks++;
}

OWN_FRAME void print(const char *text) {
    for (; *text; text++) {
        while (!(USART_SR & TXE)) {}
        USART_DR = *text;
    }
}

static const char *volatile unsent;
static volatile int is_sending;

static void on_usart(void) {
    if (USART_CR1 & USART_SR & TXE) {
        USART_DR = *unsent++;
        if (!*unsent) USART_CR1 = USART_ON | TC;
    } else if (USART_CR1 & USART_SR & TC) {
        USART_CR1 = USART_ON;
        is_sending = 0;
    }
}

OWN_FRAME void start_sending(const char *text) {
    unsent = text;
    USART_CR1 = USART_ON | TXE;
}

OWN_FRAME void reply(void) {
#ifdef WAKES_TO_REPLY
    SYSTICK_CONTROL = 7;
    __asm__ volatile("wfi");
    SYSTICK_CONTROL = 0;
#endif
#ifdef SENDS_BY_INTERRUPT
    start_sending("ok\n");
    is_sending = 1;
    while (is_sending) {}
#else
    print("ok\n");
#endif
}

// -1 after a timeout.
OWN_FRAME int get(int is_first) {
    (void)is_first;
    for (uint32_t polls = 0; !(USART_SR & RXNE); polls++) {
#if defined(COUNTS_POLLS)
        if (polls == 20000) return -1;
#elif defined(FEEDS_SELDOM)
        if (polls % 100000 == 0) WATCHDOG_KEY = 0xaaaa;
#elif defined(FORGETS_TO_FEED)
        if (is_first) WATCHDOG_KEY = 0xaaaa;
#endif
        (void)polls;
    }
    return USART_DR;
}

OWN_FRAME uint8_t ask_card(void) {
    SPI_DR = 0xff;
    while (!(SPI_SR & 1)) {}
    return SPI_DR;
}

OWN_FRAME void delay(uint32_t milliseconds) {
    for (uint32_t start = ticks; ticks - start < milliseconds;) {}
}

OWN_FRAME void restart(void) {
    AIRCR = 0x05fa0004;  // at: restart
    for (;;) {}
}

OWN_FRAME void blink_for_ever(void) {
    for (;;) {
        GPIOC_ODR ^= 1 << 13;
        delay(500);
    }
}

OWN_FRAME uint32_t sensor_id(void) {
    return FSMC_SENSOR_ID;
}

OWN_FRAME void start(void) {
    SYSTICK_RELOAD = 72000 - 1;
    SYSTICK_CONTROL = 7;
#ifdef RESTARTS_AT_BOOT
    restart();
#endif
#ifdef NEVER_LISTENS
    for (;;) {}
#endif
#ifdef NEEDS_SENSOR
    if (sensor_id() != 0x68) blink_for_ever();
#endif
#ifdef ABSENT_CARD
    SPI_CR1 = 0x344;
    while (ask_card() != 1 && ticks < 2000) {}
#endif
#if defined(FEEDS_SELDOM) || defined(FORGETS_TO_FEED)
    WATCHDOG_KEY = 0xcccc;
#endif
#ifdef WAKES_TO_REPLY
    SYSTICK_CONTROL = 0;
#endif
    NVIC_ISER1 = 1 << (USART_IRQ - 32);
    USART_CR1 = USART_ON;
#ifdef CRASHES_AT_BOOT
    print("booting\n");
    ((void (*)(void))0x1fff0001)();
#endif
}

OWN_FRAME void serve_line(void) {
    const int first = get(1);
    uint32_t length = 0;
    for (int byte = first; byte != '\n'; byte = get(0), length++)
        if (byte < 0) return;
#ifdef SLOW_REPLY
    if (first == 's') {
        delay(1200);
        reply();
    }
#endif
    if (length == 1 && first == 'p') {
#ifdef OTHER_PROTOCOL
        return;
#endif
        reply();
    } else if (length) {
#ifdef RESTARTS
        restart();
#endif
    }
}

void reset_handler(void) {
    start();
    for (;;) serve_line();
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    stack_top,
    reset_handler,
    [15] = on_tick,
    [16 + USART_IRQ] = on_usart,
};
