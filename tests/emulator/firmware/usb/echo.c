// Stands in for the C server behind device.c. It echoes each line, but obeys
// one that starts with ! instead: !r resets the chip, !a detaches and attaches
// again, !d only detaches, !h hangs, and !c crashes.
#include <minrpc.h>
#include <stdbool.h>

void port_attach(bool is_on);

static uint8_t line[1024];
static size_t size;

__attribute__((noinline)) static void hang(void) {
    for (;;) {
    }
}

static void obey(uint8_t command) {
    if (command == 'r') *(volatile uint32_t *)0xe000ed0c = 0x05fa0004;
    if (command == 'a' || command == 'd') port_attach(false);
    if (command == 'a') port_attach(true);
    if (command == 'h') hang();
    if (command == 'c') __builtin_trap();
}

void minrpc_start(void) {
}

void minrpc_receive(uint8_t byte) {
    if (size < sizeof line) line[size++] = byte;
    if (byte != '\n') return;
    if (line[0] == '!') obey(line[1]);
    else minrpc_port_write(line, size);
    size = 0;
}
