// What the parts of the sensor node share.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_PAYLOAD = 128, FLASH_PAGE_SIZE = 2048 };

typedef struct {
    uint16_t period;  // seconds between two entries of the log
    int16_t trim;     // added to each calibrated reading
} Config;

// board.c
void board_start(void);
void feed_watchdog(void);
void sleep_until_interrupt(void);
uint32_t milliseconds(void);
bool uart_read(uint8_t *byte);  // false if nothing has arrived
void uart_write(uint8_t byte);
uint16_t sensor_read(void);
void flash_erase(const volatile void *page);
void flash_program(const volatile void *at, uint32_t low, uint32_t high);  // one erased double word

// link.c
uint16_t crc16(const void *bytes, size_t size);
void link_receive(uint8_t byte);
void link_send(uint8_t type, const void *body, size_t size);

// store.c
bool store_load(Config *config);  // false if nothing has been saved
void store_save(Config config);

// node.c
void serve(uint8_t type, const uint8_t *body, size_t size);
_Noreturn void run_node(void);
