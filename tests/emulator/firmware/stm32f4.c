// A register-level STM32F4 port of the C server. -DPLL, -DSYSTICK, -DERRHANDLER, -DHEARTBEAT and -DWORK pick
// variants.
#include <minrpc.h>
#define R(a) (*(volatile uint32_t*)(a))
#define SR R(0x40011000)
#define DR R(0x40011004)
#define RCC_CR R(0x40023800)
extern uint32_t _estack, _sbss, _ebss, _sdata, _edata, _sidata;
volatile uint32_t ticks;

void minrpc_port_write(const uint8_t* b, size_t n) {
    while (n--) {
        while (!(SR & 0x80)) {}
        DR = *b++;
    }
}

uint64_t minrpc_port_nanoseconds(void) {
    return 0;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wtautological-constant-out-of-range-compare"
#define RPC(n) static int n(TVMValue* a, int* c, int k, TVMValue* r, int* rc, void* res)

RPC(unlock) {
    if (k == 1 && c[0] == kDLInt && (uint32_t)a[0].v_int64 == 0x5AFEC0DE) __builtin_trap();
    return 0;
}

RPC(fill) {  // writes 40 bytes, whatever the tensor's size
    if (k != 1 || c[0] != kTVMDLTensorHandle) return -1;
    for (int i = 0; i < 40; i++) ((volatile char*)((DLTensor*)a[0].v_handle)->data)[i] = 1;
    return 0;
}

RPC(countdown) {  // a real endless loop: an unsigned counter never goes below 0
    static volatile uint32_t sum;
    for (volatile uint8_t i = 0; i < 300; i++) sum += i;
    return 0;
}

static volatile int locked;

RPC(leak_lock) {
    while (locked) {}
    locked = 1;
    return 0;
}  // the second call deadlocks

RPC(semihost) {
    __asm volatile("bkpt 0xab");
    return 0;
}

const MinrpcFunction minrpc_kernels[] = {
    {"unlock", unlock}, {"fill", fill}, {"countdown", countdown}, {"leak_lock", leak_lock},
    {"semihost", semihost}, {0, 0}};

void reset_handler(void) {
    for (uint32_t* p = &_sbss; p < &_ebss;) *p++ = 0;
    for (uint32_t *p = &_sdata, *q = &_sidata; p < &_edata;) *p++ = *q++;
    R(0x4001100c) = 0x200c;
#ifdef PLL  // what HAL_RCC_OscConfig does
    RCC_CR &= ~(1u << 24);
    while (RCC_CR & 1u << 25) {}
    RCC_CR |= 1u << 24;
    while (!(RCC_CR & 1u << 25)) {}
#endif
#ifdef SYSTICK  // what HAL_Init does
    R(0xe000e014) = 15999;
    R(0xe000e010) = 7;
#endif
#ifdef ERRHANDLER
    __asm volatile("cpsid i");
    for (;;) {}
#endif
    R(0xe0001000) |= 1;
    minrpc_start();

    for (;;) {
        if (SR & 0x20) minrpc_receive(DR);
#ifdef HEARTBEAT  // a console line each 100M cycles
        static uint32_t last;
        if (R(0xe0001004) - last > 100000000) {
            last = R(0xe0001004);
            minrpc_port_write((const uint8_t*)"alive\r\n", 7);
        }
#endif
#ifdef WORK  // a control loop's work between polls
        for (volatile int i = 0; i < 2000; i++) {}
        R(0x40003000) = 0xaaaa;
#endif
    }
}

static void tick(void) {
    ticks++;
}

static void fault(void) {
    for (;;) {}
}

__attribute__((section(".v"), used)) static void* const v[16] = {&_estack, reset_handler, fault, fault,
                                                                 [15] = tick};
