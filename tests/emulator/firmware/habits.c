// An STM32F1 that answers the line "p" with "ok" on USART1, for habits.toml. Each flag adds one habit of real
// firmware, sound or not.
//   -DRESTARTS          resets itself at a line that it does not know, as many assertion handlers do
//   -DRESTARTS_AT_BOOT  resets itself before it listens
//   -DNEVER_LISTENS     starts its tick, and then only idles
//   -DNEEDS_SENSOR      blinks for ever unless a sensor gives its id
//   -DCRASHES_AT_BOOT   prints a banner, and then jumps to nowhere
//   -DOTHER_PROTOCOL    takes every byte, and answers none
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

#define USART_SR REGISTER(0x40013800)
#define USART_DR REGISTER(0x40013804)
#define USART_CR1 REGISTER(0x4001380c)
#define GPIOC_ODR REGISTER(0x4001100c)
#define FSMC_SENSOR_ID REGISTER(0xa0000010)
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define AIRCR REGISTER(0xe000ed0c)

enum { RXNE = 0x20, TXE = 0x80, USART_ON = 0x200c };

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

OWN_FRAME uint8_t get(void) {
    while (!(USART_SR & RXNE)) {}
    return USART_DR;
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
    USART_CR1 = USART_ON;
#ifdef CRASHES_AT_BOOT
    print("booting\n");
    ((void (*)(void))0x1fff0001)();
#endif
}

OWN_FRAME void serve_line(void) {
    uint8_t first = get();
    uint32_t length = 0;
    for (uint8_t byte = first; byte != '\n'; byte = get()) length++;
    if (length == 1 && first == 'p') {
#ifdef OTHER_PROTOCOL
        return;
#endif
        print("ok\n");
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
};
