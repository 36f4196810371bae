// The sizes of the structures, and the last values of the enums, that Python mirrors. A test compares them.
#include "internal.h"

#define SIZE_OF(type) \
    { #type, sizeof(type) }
#define VALUE_OF(name) \
    { #name, name }

static const LayoutFact facts[] = {
    SIZE_OF(Setup),
    SIZE_OF(PeripheralSetup),
    SIZE_OF(Mapping),
    SIZE_OF(ActiveException),
    SIZE_OF(Status),
    SIZE_OF(Controls),
    SIZE_OF(Batch),
    SIZE_OF(BlockCount),
    SIZE_OF(Comparison),
    SIZE_OF(PreemptionPoint),
    SIZE_OF(Key),
    SIZE_OF(Model),
    SIZE_OF(FloatingRead),
    SIZE_OF(Debug),
    SIZE_OF(Watchpoint),
    SIZE_OF(Moment),
    SIZE_OF(Thresholds),
    SIZE_OF(Meter),
    SIZE_OF(LayoutFact),
    VALUE_OF(MAPPING_FLASH_ALIAS),
    VALUE_OF(EXIT_NO_MEMORY),
    VALUE_OF(TRAP_EXCEPTION),
    VALUE_OF(RESET_WINDOW_WATCHDOG),
    VALUE_OF(USES_TRANSMITTER),
    VALUE_OF(HALT_POLL),
    VALUE_OF(MAX_PERIPHERALS),
    VALUE_OF(MAX_PORTS),
    {NULL, 0},
};

const LayoutFact *core_layout(void) {
    return facts;
}
