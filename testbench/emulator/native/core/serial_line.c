// The serial line, and the receivers' FIFOs of the ports that it can be connected to.
//
// Once a port receives by interrupt or by DMA, the line is *paced*: bytes arrive at its rate, and one that
// finds the FIFO full is lost. Until then it is as if flow control held each byte back until it is wanted.
// While the firmware boots, all ports are connected, and nothing arrives. A USB port has no FIFO here: its
// host (usb/host.c) moves the line's bytes in packets.
#include "usb/host.h"

enum { LISTENING_POLLS = 8 };  // more looks at the status than sending takes

static Port *port_of(const Instance *instance) {
    return &instance->core->state.devices.ports[instance->port];
}

bool is_connected(const Instance *instance) {
    const int32_t connected = instance->core->controls.uart;
    return connected < 0 || connected == instance->port;
}

bool line_is_busy(const Core *core) {
    return core->state.status.input_position < core->controls.input_size;
}

bool line_is_usb(const Core *core) {
    return core->controls.uart >= 0 && core->ports[core->controls.uart]->usb_host;
}

bool line_is_paced(const Core *core) {
    const int32_t index = core->controls.uart;
    return core->controls.always_paced || index < 0 || core->state.devices.ports[index].paced ||
           line_is_usb(core);
}

bool line_can_overrun(const Core *core) {
    return !line_is_usb(core);
}

bool line_is_transmitting(const Core *core) {
    const int32_t index = core->controls.uart;
    return index >= 0 && core->state.devices.ports[index].is_transmitting &&
           !usb_sends_nothing(core->ports[index]);
}

bool receiver_holds_a_byte(const Core *core) {
    const int32_t index = core->controls.uart;
    return index >= 0 && core->state.devices.ports[index].count;
}

static bool has_byte(const Instance *instance) {
    const Core *core = instance->core;
    return port_of(instance)->count || (is_connected(instance) && line_is_busy(core) && !line_is_paced(core));
}

void serial_uses_changed(Peripheral *self) {
    request_slow_path(instance_of(self)->core);
}

bool serial_poll(Peripheral *self) {
    const Instance *instance = instance_of(self);
    Port *port = port_of(instance);
    if (port->is_transmitting) await_transmitter(instance->core);
    if (has_byte(instance)) return true;
    if (port->is_transmitting) return false;  // it is probably the transmitter's flag that is wanted
    port->polls += port->polls < LISTENING_POLLS;
    if (is_connected(instance)) note_empty_poll(instance->core);
    return false;
}

bool serial_is_ready(const Peripheral *self) {
    return has_byte(instance_of(self));
}

uint32_t serial_waiting(const Peripheral *self) {
    return port_of(instance_of(self))->count;
}

static void expect_idle_line(const Instance *instance, uint64_t last_byte_at) {
    Core *core = instance->core;
    const bool comes = instance->model->serial->line_idle && !line_is_busy(core);
    core->state.devices.line_idle_at = comes ? last_byte_at + core->state.status.byte_cycles : 0;
    if (comes) request_slow_path(core);
}

uint8_t serial_take(Peripheral *self) {
    const Instance *instance = instance_of(self);
    Port *port = port_of(instance);
    Core *core = instance->core;
    if (!has_byte(instance)) return 0;
    note_transfer(core, false);
    if (!port->count) {
        const uint8_t byte = core->controls.input[core->state.status.input_position++];
        expect_idle_line(instance, now(core));
        return byte;
    }
    const uint8_t byte = port->fifo[port->first];
    port->first = (port->first + 1) % FIFO_SIZE;
    port->count--;
    return byte;
}

void serial_flush(Peripheral *self) {
    port_of(instance_of(self))->count = 0;
}

void serial_send(Peripheral *self, uint8_t byte) {
    const Instance *instance = instance_of(self);
    Core *core = instance->core;
    port_of(instance)->has_sent = true;
    port_of(instance)->polls = 0;
    if (!is_connected(instance)) return;
    note_transfer(core, true);
    if (core->controls.output_size < sizeof core->output) core->output[core->controls.output_size++] = byte;
    if (core->controls.output_size >= OUTPUT_LIMIT) leave(core, EXIT_OUTPUT);
}

void serial_transmit(Peripheral *self, uint8_t byte) {
    const Instance *instance = instance_of(self);
    Port *port = port_of(instance);
    port->is_transmitting = port->has_sent = true;
    port->transmitted = byte;
    alarm_at(self, TRANSMITTER_SLOT, clock_now(self) + instance->core->state.status.byte_cycles);
}

void finish_transmitting(Instance *instance) {
    Port *port = port_of(instance);
    port->is_transmitting = false;
    if (instance->usb_host) {
        usb_read_packet(instance);
        return;
    }
    serial_send(&instance->peripheral, port->transmitted);
    instance->model->serial->sent(&instance->peripheral);
}

// A UART goes on sending what it holds after the processor has stopped.
void core_drain_transmitters(Core *core) {
    for (uint32_t index = 0; index < core->port_count; index++) {
        for (uint32_t left = FIFO_SIZE; left && port_of(core->ports[index])->is_transmitting; left--) {
            alarm_at(&core->ports[index]->peripheral, TRANSMITTER_SLOT, NEVER);
            finish_transmitting(core->ports[index]);
            deliver_signals(core);
        }
    }
}

bool serial_is_transmitting(const Peripheral *self) {
    return port_of(instance_of(self))->is_transmitting;
}

// Firmware that polls may well leave the port's own enable bit set, but not that of the controller too.
static uint32_t uses_of(Instance *instance) {
    const Port *port = port_of(instance);
    if (instance->usb_host) return usb_uses(instance) | (port->has_sent ? USES_TRANSMITTER : 0);
    const int32_t interrupt = instance->interrupts[0];
    uint32_t uses = instance->model->serial->uses(&instance->peripheral);
    if (!port->paced && (interrupt < 0 || !core_is_enabled(instance->core, (uint32_t)interrupt)))
        uses &= ~(uint32_t)USES_INTERRUPT;
    if (port->polls == LISTENING_POLLS) uses |= USES_POLLING;
    if (port->has_sent) uses |= USES_TRANSMITTER;
    return uses;
}

// Of one port, or with an index past the last, of those that are connected.
uint32_t core_uart_uses(Core *core, uint32_t index) {
    uint32_t uses = 0;
    if (index >= core->port_count && core->controls.uart >= 0) index = (uint32_t)core->controls.uart;
    if (index < core->port_count) return uses_of(core->ports[index]);
    for (uint32_t each = 0; each < core->port_count; each++) uses |= uses_of(core->ports[each]);
    return uses;
}

uint64_t line_next_event(const Core *core) {
    const Devices *devices = &core->state.devices;
    if (devices->next_byte_at) return devices->next_byte_at;
    return devices->line_idle_at ? devices->line_idle_at : NEVER;
}

static void deliver(Instance *instance, uint8_t byte) {
    const SerialOps *serial = instance->model->serial;
    Peripheral *self = &instance->peripheral;
    Port *port = port_of(instance);
    if (port->count < (serial->fifo_depth ? serial->fifo_depth(self) : 1)) {
        port->fifo[(port->first + port->count++) % FIFO_SIZE] = byte;
    } else {
        instance->core->state.status.lost++;
        if (serial->overrun && serial->overrun(self)) port->fifo[port->first] = byte;
    }
    if (serial->received) serial->received(self, byte);
    deliver_signals(instance->core);
}

void line_advance(Core *core) {
    Devices *devices = &core->state.devices;
    const uint32_t byte_cycles = core->state.status.byte_cycles;
    if (core->controls.uart < 0 || core->controls.frozen || !(line_is_busy(core) || devices->line_idle_at))
        return;
    Instance *instance = core->ports[core->controls.uart];
    if (instance->usb_host) {
        usb_write_packet(instance);
        return;
    }
    const uint32_t uses = uses_of(instance);
    if (uses & (USES_INTERRUPT | USES_RX_DMA)) port_of(instance)->paced = true;
    if (!(uses & USES_RECEIVER) || (!line_is_paced(core) && line_is_busy(core))) {
        devices->next_byte_at = devices->line_idle_at = 0;
        return;
    }
    if (line_is_busy(core) && !devices->next_byte_at) devices->next_byte_at = now(core) + byte_cycles;
    while (devices->next_byte_at && devices->next_byte_at <= now(core)) {
        const uint64_t arrived_at = devices->next_byte_at;
        deliver(instance, core->controls.input[core->state.status.input_position++]);
        core->state.input_at = now(core);
        devices->next_byte_at = line_is_busy(core) ? arrived_at + byte_cycles : 0;
        expect_idle_line(instance, arrived_at);
    }
    if (devices->line_idle_at && devices->line_idle_at <= now(core)) {
        devices->line_idle_at = 0;
        instance->model->serial->line_idle(&instance->peripheral);
        deliver_signals(core);
    }
}
