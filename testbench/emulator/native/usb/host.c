// A full-speed host with a driver for CDC-ACM. It carries the serial line in bulk packets.
//
// A real host asks again and again while an endpoint answers NAK. This one looks at the answer whenever the
// controller has changed, and plans a packet only if that would move. So an idle port has no events.
//
// Left out: addresses and data toggles are not checked, the bus never suspends, and no packet is damaged.
#include "host.h"

#include <string.h>

enum { FRAMES_PER_SECOND = 1000, PACKETS_PER_SECOND = 19000 };  // a frame has room for 19 full packets
// In frames: TATTDB, TDRST and TRSTRCY of USB 2.0, and the longest that a request may take.
enum { DEBOUNCE = 100, RESET = 10, RECOVERY = 10, BETWEEN_REQUESTS = 2, REQUEST_TIMEOUT = 5000 };
enum { ATTEMPTS = 3 };
enum { READ_SIZE = 4096 };  // a bulk transfer ends with a short packet, or with so many bytes

static const UsbOps *controller(const Instance *instance) {
    return instance->model->serial->usb;
}

static UsbHandshake handshake(Instance *instance, UsbToken token, uint32_t endpoint, uint32_t size) {
    const UsbPacket packet = {.token = token, .endpoint = endpoint, .size = size};
    return controller(instance)->handshake(&instance->peripheral, &packet);
}

static UsbHandshake attempt(Instance *instance, UsbPacket *packet) {
    const UsbHandshake answer = controller(instance)->handshake(&instance->peripheral, packet);
    if (answer == USB_ACK) controller(instance)->transact(&instance->peripheral, packet);
    return answer;
}

static void plan(Instance *instance, uint32_t ticks, uint32_t hertz) {
    instance->usb_host->is_planned = true;
    alarm_after(&instance->peripheral, USB_HOST_SLOT, ticks, hertz);
}

// What a transfer had collected is lost with it.
static void enter(Instance *instance, UsbPhase phase) {
    UsbHost *host = instance->usb_host;
    host->status.phase = phase;
    host->status.held = host->read_size = 0;
    host->is_planned = false;
    alarm_at(&instance->peripheral, USB_HOST_SLOT, NEVER);
    alarm_at(&instance->peripheral, USB_TIMEOUT_SLOT, NEVER);
}

static void start_reset(Instance *instance) {
    UsbHost *host = instance->usb_host;
    host->status = (UsbStatus){.has_opened = host->status.has_opened};
    host->descriptors = (Descriptors){0};
    enter(instance, USB_RESETTING);
    controller(instance)->reset_bus(&instance->peripheral, false);
    plan(instance, RESET, FRAMES_PER_SECOND);
}

static void start_request(Instance *instance, UsbRequest request, uint32_t frames_before) {
    instance->usb_host->status.request = request;
    instance->usb_host->stage = STAGE_SETUP;
    plan(instance, frames_before, FRAMES_PER_SECOND);
    alarm_after(&instance->peripheral, USB_TIMEOUT_SLOT, REQUEST_TIMEOUT, FRAMES_PER_SECOND);
}

static void try_again(Instance *instance) {
    if (++instance->usb_host->attempts < ATTEMPTS) start_reset(instance);
    else enter(instance, USB_FAILED);
}

static void enumerate(Instance *instance) {
    UsbHost *host = instance->usb_host;
    UsbPacket packet = next_control_packet(instance);
    const UsbHandshake answer = attempt(instance, &packet);
    const ControlResult result =
        answer == USB_NAK ? CONTROL_GOES_ON : after_control_packet(host, &packet, answer);
    if (result == CONTROL_GOES_ON) return;
    if (result == CONTROL_HAS_FAILED) {
        try_again(instance);
    } else if (host->status.request == SET_CONFIGURATION && !host->descriptors.has_port) {
        enter(instance, USB_NO_PORT);
    } else if (host->status.request == SET_CONTROL_LINES) {
        enter(instance, USB_OPEN);
        host->status.has_opened = true;
    } else {
        start_request(instance, host->status.request + 1, BETWEEN_REQUESTS);
    }
}

// Whether a packet would move on an endpoint that does not carry the line.
static bool has_other_work(Instance *instance) {
    const UsbHost *host = instance->usb_host;
    const uint32_t notifications = host->descriptors.notification_endpoint;
    if (host->status.phase == USB_OPEN)
        return notifications && handshake(instance, USB_IN, notifications, 0) == USB_ACK;
    if (host->status.phase != USB_ENUMERATING) return false;
    const UsbPacket packet = next_control_packet(instance);
    return controller(instance)->handshake(&instance->peripheral, &packet) != USB_NAK;
}

static void plan_frames(Instance *instance) {
    UsbHost *host = instance->usb_host;
    Peripheral *self = &instance->peripheral;
    const bool are_wanted = host->status.phase >= USB_ENUMERATING && controller(instance)->wants_frames(self);
    if (are_wanted == host->has_frames) return;
    host->has_frames = are_wanted;
    enum { MICROSECONDS = 1000000, FRAME = MICROSECONDS / FRAMES_PER_SECOND };
    if (are_wanted)
        alarm_after(self, USB_FRAME_SLOT, FRAME + 1 - clock_ticks(self, MICROSECONDS) % FRAME, MICROSECONDS);
    else alarm_at(self, USB_FRAME_SLOT, NEVER);
}

static void plan_packets(Instance *instance) {
    UsbHost *host = instance->usb_host;
    Port *port = &instance->core->state.devices.ports[instance->port];
    plan_frames(instance);
    if (!host->is_planned && has_other_work(instance)) plan(instance, 1, PACKETS_PER_SECOND);
    if (host->status.phase == USB_OPEN && !port->is_transmitting &&
        handshake(instance, USB_IN, host->status.in_endpoint, 0) == USB_ACK) {
        port->is_transmitting = true;
        alarm_after(&instance->peripheral, TRANSMITTER_SLOT, 1, PACKETS_PER_SECOND);
    }
}

void usb_changed(Peripheral *self) {
    Instance *instance = instance_of(self);
    UsbHost *host = instance->usb_host;
    Core *core = instance->core;
    const bool is_attached = controller(instance)->is_attached(self);
    if (is_attached != (host->status.phase != USB_DETACHED)) {
        enter(instance, is_attached ? USB_DEBOUNCING : USB_DETACHED);
        host->attempts = 0;
        if (is_attached) plan(instance, DEBOUNCE, FRAMES_PER_SECOND);
    }
    if (core->state.status.depth && !core->is_running_events) host->is_served_by_handler = true;
    plan_packets(instance);
    if (line_is_busy(core)) request_slow_path(core);  // for `usb_write_packet`
}

void usb_alarm(Instance *instance, uint32_t slot) {
    UsbHost *host = instance->usb_host;
    if (slot == USB_FRAME_SLOT) {
        host->has_frames = false;
        controller(instance)->start_frame(&instance->peripheral);
    } else if (slot == USB_TIMEOUT_SLOT) {
        host->status.fault = FAULT_TIMEOUT;
        try_again(instance);
    } else if (host->status.phase == USB_DEBOUNCING) {
        start_reset(instance);
    } else if (host->status.phase == USB_RESETTING) {
        enter(instance, USB_ENUMERATING);
        controller(instance)->reset_bus(&instance->peripheral, true);
        start_request(instance, GET_DEVICE, RECOVERY);
    } else {
        host->is_planned = false;
        UsbPacket notification = {.token = USB_IN, .endpoint = host->descriptors.notification_endpoint};
        if (host->status.phase == USB_ENUMERATING) enumerate(instance);
        else attempt(instance, &notification);
    }
    plan_packets(instance);
}

static void hand_over(Instance *instance, const uint8_t *bytes, uint32_t size) {
    for (uint32_t index = 0; index < size; index++) serial_send(&instance->peripheral, bytes[index]);
}

// A program gets the bytes of a transfer only when that ends. Keeping back the last packet is enough to show
// it.
void usb_read_packet(Instance *instance) {
    UsbHost *host = instance->usb_host;
    UsbStatus *status = &host->status;
    UsbPacket packet = {.token = USB_IN, .endpoint = status->in_endpoint};
    if (status->phase != USB_OPEN || attempt(instance, &packet) != USB_ACK) return;
    host->was_empty = !packet.size && !host->read_size;
    hand_over(instance, host->held, status->held);
    status->held = 0;
    host->read_size += packet.size;
    if (packet.size > host->descriptors.in_size) {
        status->fault = FAULT_LONG_PACKET;
        host->read_size = 0;
    } else if (packet.size < host->descriptors.in_size || host->read_size >= READ_SIZE) {
        hand_over(instance, packet.bytes, packet.size);
        status->fault = FAULT_NONE;
        host->read_size = 0;
    } else {
        memcpy(host->held, packet.bytes, packet.size);
        status->held = packet.size;
    }
    plan_packets(instance);
}

static uint32_t next_write_size(const Instance *instance) {
    const Core *core = instance->core;
    const uint32_t left = core->controls.input_size - core->state.status.input_position;
    return (uint32_t)earlier(left, instance->usb_host->descriptors.out_size);
}

static bool can_write(Instance *instance) {
    const UsbStatus *status = &instance->usb_host->status;
    return status->phase == USB_OPEN && line_is_busy(instance->core) &&
           handshake(instance, USB_OUT, status->out_endpoint, next_write_size(instance)) == USB_ACK;
}

// Like the hosts of Linux and Windows, it sends no empty packet after a full one.
void usb_write_packet(Instance *instance) {
    Core *core = instance->core;
    Devices *devices = &core->state.devices;
    if (devices->next_byte_at && devices->next_byte_at <= now(core) && can_write(instance)) {
        UsbPacket packet = {USB_OUT, instance->usb_host->status.out_endpoint, next_write_size(instance), {0}};
        memcpy(packet.bytes, core->controls.input + core->state.status.input_position, packet.size);
        core->state.status.input_position += packet.size;
        devices->next_byte_at = 0;
        for (uint32_t index = 0; index < packet.size; index++) note_transfer(core, false);
        controller(instance)->transact(&instance->peripheral, &packet);
        deliver_signals(core);
    }
    if (!can_write(instance)) devices->next_byte_at = 0;
    else if (!devices->next_byte_at)
        devices->next_byte_at = now(core) + 1 + clock_cycles(&instance->peripheral, 1, PACKETS_PER_SECOND);
}

// A port that the firmware has detached still counts, since it may come back.
uint32_t usb_uses(const Instance *instance) {
    const UsbHost *host = instance->usb_host;
    if (!host->status.has_opened) return 0;
    return USES_RECEIVER | (host->is_served_by_handler ? USES_INTERRUPT : USES_POLLING);
}

// A device may send empty packets without end, which to the host's program is silence.
bool usb_sends_nothing(const Instance *instance) {
    return instance->usb_host && instance->usb_host->was_empty;
}

bool usb_is_enumerating(const Core *core) {
    for (uint32_t port = 0; port < core->port_count; port++)
        if (core->ports[port]->usb_host && core->ports[port]->usb_host->status.phase == USB_ENUMERATING)
            return true;
    return false;
}

void usb_empty_poll(Peripheral *self) {
    const Instance *instance = instance_of(self);
    const UsbHost *host = instance->usb_host;
    const bool is_listening = host->status.phase != USB_DETACHED && !host->is_served_by_handler;
    if (is_listening && is_connected(instance) && !instance->core->state.status.depth)
        note_empty_poll(instance->core);
}

uint32_t usb_frame_number(Peripheral *self) {
    if (instance_of(self)->usb_host->status.phase < USB_ENUMERATING) return 0;
    clock_observed(self);
    return clock_ticks(self, FRAMES_PER_SECOND) % 2048;
}

// NULL for a UART.
const UsbStatus *core_usb_status(Core *core, uint32_t port) {
    Instance *instance = core->ports[port];
    if (!instance->usb_host) return NULL;
    UsbStatus *status = &instance->usb_host->status;
    if (status->phase == USB_OPEN) {
        status->in_handshake = handshake(instance, USB_IN, status->in_endpoint, 0);
        status->out_handshake = handshake(instance, USB_OUT, status->out_endpoint, next_write_size(instance));
    }
    return status;
}
