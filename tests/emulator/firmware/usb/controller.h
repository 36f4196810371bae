// Between device.c and the driver of a USB controller, which it includes.
#include <stdbool.h>
#include <stdint.h>

#define WORD(address) (*(volatile uint32_t *)(address))

enum { CONTROL = 0, BULK_OUT = 1, BULK_IN = 2, NOTIFICATION = 3, PACKET = 64 };

static void controller_start(void);
static void controller_attach(bool is_on);
static void controller_configure(void);
static void controller_serve(void);
static void controller_send(unsigned endpoint, const uint8_t *bytes,
                            unsigned size);         // one packet
static void controller_receive(unsigned endpoint);  // likewise
static void controller_acknowledge(bool has_read);  // a control transfer's status stage
static void controller_stall(void);

static void on_reset(void);
static void on_setup(const uint8_t *setup);
static void on_received(unsigned endpoint, const uint8_t *bytes, unsigned size);
static void on_sent(unsigned endpoint);
static void on_frame(void);

#ifdef SENDS_AT_FRAMES
enum { USES_FRAMES = true };
#else
enum { USES_FRAMES = false };
#endif
