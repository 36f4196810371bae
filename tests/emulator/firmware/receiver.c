// Receives on USART2 of an STM32G0 by polling, and answers each byte with itself and each event with a letter:
// I for an idle line, T for the receiver's timeout of 100 bits, M for a match of '#', and O for an overrun.
// After the byte 'w' it looks away for 2 ms. -DOVRDIS switches the overrun flag off.
#include <stdint.h>

#define USART(offset) (*(volatile uint32_t *)(0x40004400 + (offset)))

enum { CR1 = 0x00, CR2 = 0x04, CR3 = 0x08, RTOR = 0x14, ISR = 0x1c, ICR = 0x20, RDR = 0x24, TDR = 0x28 };
enum { ORE = 1 << 3, IDLE = 1 << 4, RXNE = 1 << 5, TXE = 1 << 7, RTOF = 1 << 11, CMF = 1 << 17 };

extern uint32_t stack_top[];

static void put(uint8_t byte) {
    while (!(USART(ISR) & TXE)) {}
    USART(TDR) = byte;
}

static void report(uint32_t flag, char letter) {
    if (!(USART(ISR) & flag)) return;
    USART(ICR) = flag;
    put(letter);
}

void reset_handler(void) {
    USART(RTOR) = 100;
    USART(CR2) = '#' << 24 | 1 << 23;
#ifdef OVRDIS
    USART(CR3) = 1 << 12;
#endif
    USART(CR1) = 0xd;
    for (;;) {
        if (USART(ISR) & RXNE) {
            const uint8_t byte = USART(RDR);
            put(byte);
            for (volatile int turn = 0; byte == 'w' && turn < 20000; turn++) {}
        }
        report(CMF, 'M');
        report(ORE, 'O');
        report(IDLE, 'I');
        report(RTOF, 'T');
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {stack_top, reset_handler};
