// A device for listener.toml, which never answers. -DCRASH and -DHANG each plant a bug.
#include <minrpc.h>

static char line[25];
static unsigned line_size;
static volatile unsigned level;
static void (*volatile missing_hook)(void);

__attribute__((noinline)) static void set_level(const char *digits) {
    unsigned value = 0;
    for (; *digits >= '0' && *digits <= '9'; digits++) value = 10 * value + (unsigned)(*digits - '0');
#ifdef CRASH
    if (value > 99) missing_hook();
#endif
#ifdef HANG
    while (value > 99) level++;
#endif
    level = value + (missing_hook != 0);
}

void minrpc_start(void) {}

void minrpc_receive(uint8_t byte) {
    if (byte != '\n') {
        if (line_size < sizeof line - 1) line[line_size++] = (char)byte;
        return;
    }
    line[line_size] = 0;
    line_size = 0;
    if (line[0] == 'L') set_level(line + 1);
}
