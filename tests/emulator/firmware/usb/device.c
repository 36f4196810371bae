// A port of the C server on USB CDC-ACM, for the controller whose driver -DDRIVER names, with the interrupt
// IRQ. The device is a composite one: a vendor's interface comes before the serial port.
//
// -DPOLLED serves the controller from the main loop.
// -DSENDS_AT_FRAMES starts a reply only at a frame's start.
// -DCONSOLE also receives on USART2 of an F4 by interrupt, and -DON_UART makes that the port instead.
// -DBUG=NAME plants one of these:
//   NO_EMPTY_PACKET  none follows a reply that fills its last packet
//   NOT_REARMED      the OUT endpoint stays busy after a full packet
//   LONG_PACKET      the descriptor gives the IN endpoint 32 bytes
//   NO_PORT          the interfaces are HID and mass storage
//   STALLS           it refuses SET_CONFIGURATION
//   DEAF             the interrupt is never enabled
//   NO_LINE_CODING   it stalls the class's requests, which is allowed
//   EMPTY_PACKETS    it sends them without end, which is allowed too
//   COUNTER          a race: `unsent += 1` is not guarded against the handler
#include <minrpc.h>

#include "bare_metal.h"
#include "controller.h"
#include DRIVER

enum {
    NONE,
    NO_EMPTY_PACKET,
    NOT_REARMED,
    LONG_PACKET,
    NO_PORT,
    STALLS,
    DEAF,
    NO_LINE_CODING,
    EMPTY_PACKETS,
    COUNTER
};
#ifndef BUG
#define BUG NONE
#endif

#define MASK() __asm__ volatile("cpsid i" ::: "memory")
#define UNMASK() __asm__ volatile("cpsie i" ::: "memory")
#define USART2(offset) WORD(0x40004400 + (offset))

enum { GET_DESCRIPTOR = 6, SET_CONFIGURATION = 9, SET_LINE_CODING = 0x20, SET_CONTROL_LINE_STATE = 0x22 };
enum { SR = 0x00, DR = 0x04, CR1 = 0x0c, RXNE = 1 << 5, TXE = 1 << 7, USART2_IRQ = 38, RING_SIZE = 256 };
#if defined(ON_UART)
enum { USES_USB = false, USES_UART = true };
#elif defined(CONSOLE)
enum { USES_USB = true, USES_UART = true };
#else
enum { USES_USB = true, USES_UART = false };
#endif

#define INTERFACE(number, endpoints, class, subclass) 9, 4, number, 0, endpoints, class, subclass, 0, 0
#define ENDPOINT_OF(address, type, size) 7, 5, address, type, size, 0, 1

static const uint8_t device[18] = {18, 1, 0, 2, 0xef, 2, 1, PACKET, 0x09, 0x12, 1, 0, 0, 1, 0, 0, 0, 1};
// clang-format off
static const uint8_t configuration[] = {
    9, 2, 90, 0, 3, 1, 0, 0x80, 50,
    INTERFACE(0, 2, 0xff, 0), ENDPOINT_OF(4, 2, PACKET), ENDPOINT_OF(0x84, 2, PACKET),
    INTERFACE(1, 1, BUG == NO_PORT ? 3 : 2, 2),
    5, 0x24, 0, 0x10, 1,  5, 0x24, 1, 0, 2,  4, 0x24, 2, 2,  5, 0x24, 6, 1, 2,
    ENDPOINT_OF(0x80 | NOTIFICATION, 3, 8),
    INTERFACE(2, 2, BUG == NO_PORT ? 8 : 10, 0),
    ENDPOINT_OF(BULK_OUT, 2, PACKET), ENDPOINT_OF(0x80 | BULK_IN, 2, BUG == LONG_PACKET ? 32 : PACKET),
};
// clang-format on
_Static_assert(sizeof configuration == 90, "wTotalLength");

static const uint8_t *control_bytes;
static unsigned control_left;
static bool control_reads;

static volatile uint8_t inbox[RING_SIZE], outbox[RING_SIZE];
static volatile uint32_t received, taken, sent, unsent;
static uint32_t queued;
static volatile bool is_open, is_receiving, is_sending, needs_empty_packet;
volatile uint32_t baud, resets;

static void send_control_packet(void) {
    const unsigned size = control_left < PACKET ? control_left : PACKET;
    controller_send(CONTROL, control_bytes, size);
    control_bytes += size;
    control_left -= size;
}

static void receive_if_there_is_room(void) {
    if (is_receiving || received - taken > RING_SIZE - PACKET) return;
    is_receiving = true;
    controller_receive(BULK_OUT);
}

static void send_next_packet(void) {
    uint8_t packet[PACKET];
    if (!USES_USB) {
        USART2(CR1) |= TXE;
        return;
    }
    if (!is_open || is_sending || !(unsent || needs_empty_packet)) return;
    unsigned size = 0;
    while (size < PACKET && size < unsent) packet[size++] = outbox[sent++ % RING_SIZE];
    unsent -= size;
    is_sending = true;
    needs_empty_packet = (size == PACKET && BUG != NO_EMPTY_PACKET) || BUG == EMPTY_PACKETS;
    controller_send(BULK_IN, packet, size);
}

static void on_reset(void) {
    is_open = is_receiving = is_sending = needs_empty_packet = false;
    resets++;
}

static void on_setup(const uint8_t *setup) {
    const unsigned request = setup[1], value = setup[2] | setup[3] << 8, length = setup[6] | setup[7] << 8;
    const bool is_for_class = request >= SET_LINE_CODING;
    control_reads = request == GET_DESCRIPTOR;
    if (request == SET_CONTROL_LINE_STATE) is_open = value & 1;
    if ((is_for_class && (setup[4] != 1 || BUG == NO_LINE_CODING)) ||
        (request == SET_CONFIGURATION && BUG == STALLS)) {
        controller_stall();
    } else if (request == GET_DESCRIPTOR) {
        const unsigned size = value == 0x100 ? sizeof device : sizeof configuration;
        control_bytes = value == 0x100 ? device : configuration;
        control_left = size < length ? size : length;
        send_control_packet();
    } else if (request == SET_LINE_CODING) {
        controller_receive(CONTROL);
    } else {
        if (request == SET_CONFIGURATION) {
            controller_configure();
            receive_if_there_is_room();
        }
        controller_acknowledge(false);
    }
}

static void on_received(unsigned endpoint, const uint8_t *bytes, unsigned size) {
    if (endpoint == BULK_OUT) {
        for (unsigned at = 0; at < size; at++) inbox[received++ % RING_SIZE] = bytes[at];
        is_receiving = BUG == NOT_REARMED && size == PACKET;
        receive_if_there_is_room();
    } else if (size) {
        baud = bytes[0] | bytes[1] << 8 | bytes[2] << 16;
        controller_acknowledge(false);
    }
}

static void on_sent(unsigned endpoint) {
    if (endpoint == BULK_IN) {
        is_sending = false;
        send_next_packet();
    } else if (control_left) {
        send_control_packet();
    } else if (control_reads) {
        controller_acknowledge(true);
    }
}

static void on_frame(void) {
    send_next_packet();
}

static void uart_handler(void) {
    const uint32_t flags = USART2(SR);
    if (flags & RXNE) {
        const uint8_t byte = (uint8_t)USART2(DR);
        if (USES_USB) USART2(DR) = byte ^ 0x20;  // so that a test can tell the console from the port
        else inbox[received++ % RING_SIZE] = byte;
    }
    if (USES_USB || !(flags & TXE)) return;
    if (unsent) {
        unsent--;
        USART2(DR) = outbox[sent++ % RING_SIZE];
    } else {
        USART2(CR1) &= ~TXE;
    }
}

// With interrupts masked.
static void await_event(void) {
#ifdef POLLED
    controller_serve();
#else
    __asm__ volatile("wfi; cpsie i; isb; cpsid i" ::: "memory");
#endif
}

const MinrpcFunction minrpc_kernels[] = {{0, 0}};

uint64_t minrpc_port_nanoseconds(void) {
    return 0;
}

void minrpc_port_write(const uint8_t *bytes, size_t size) {
    MASK();
    while (size--) {
        while (unsent == RING_SIZE) {
            send_next_packet();
            await_event();
        }
        outbox[queued++ % RING_SIZE] = *bytes++;
        if (BUG == COUNTER) UNMASK();
        unsent += 1;
        MASK();
    }
    UNMASK();
}

void port_attach(bool is_on) {
    controller_attach(is_on);
}

static void enable_interrupt(unsigned number) {
    WORD(0xe000e100 + number / 32 * 4) = 1u << number % 32;
}

void reset_handler(void) {
    initialize_ram();
    if (USES_UART) {
        USART2(CR1) = 1 << 13 | RXNE | 0xc;
        if (USES_USB) USART2(DR) = '>';
        enable_interrupt(USART2_IRQ);
    }
    if (USES_USB) {
        controller_start();
        controller_attach(true);
    }
#ifndef POLLED
    if (BUG != DEAF) enable_interrupt(IRQ);
#endif
    minrpc_start();
    for (;;) {
        MASK();
        if (is_open) receive_if_there_is_room();
        if (!USES_FRAMES && unsent) send_next_packet();
        if (taken == received) await_event();
        UNMASK();
        for (; taken != received; taken++) minrpc_receive(inbox[taken % RING_SIZE]);
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    __stack_top, reset_handler, [16 + USART2_IRQ] = uart_handler, [16 + IRQ] = controller_serve};
