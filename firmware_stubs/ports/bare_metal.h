// What the ports for boards share. The symbols come from sections.ld.
#ifndef MINRPC_BARE_METAL_H
#define MINRPC_BARE_METAL_H

#include <stdint.h>

#ifndef MINRPC_STACK_SIZE
#define MINRPC_STACK_SIZE 16384
#endif

__attribute__((section(".bss.minrpc_stack"), aligned(16), used)) static uint8_t stack[MINRPC_STACK_SIZE];

extern uint32_t __stack_top[], __data_load[], __data_start[], __data_end[], __bss_start[], __bss_end[];

static inline void initialize_ram(void) {
    const uint32_t *initial = __data_load;
    for (uint32_t *word = __data_start; word < __data_end; word++) *word = *initial++;
    for (uint32_t *word = __bss_start; word < __bss_end; word++) *word = 0;
}

#endif
