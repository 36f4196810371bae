// The control transfers that find a CDC-ACM port and open it: USB 2.0, chapter 9, and the CDC's PSTN
// subclass.
#include <string.h>

#include "host.h"

enum { TO_HOST = 0x80, CLASS_TO_INTERFACE = 0x21, ADDRESS = 1, DTR_AND_RTS = 3 };
enum { DEVICE = 1, CONFIGURATION = 2, INTERFACE = 4, ENDPOINT = 5 };  // types of descriptors
enum { COMMUNICATIONS = 2, ABSTRACT_CONTROL = 2, VENDOR_PROTOCOL = 0xff, DATA = 10 };
enum { BULK = 2, INTERRUPT = 3, SMALLEST_PACKET = 8 };

typedef struct {
    uint8_t type, request;
    uint16_t value, index, length;
} SetupPacket;

static SetupPacket setup_of(const UsbHost *host) {
    const Descriptors *found = &host->descriptors;
    const uint16_t interface = (uint16_t)found->control_interface;
    switch ((UsbRequest)host->status.request) {
    case GET_DEVICE: return (SetupPacket){TO_HOST, 6, DEVICE << 8, 0, SMALLEST_PACKET};
    case SET_ADDRESS: return (SetupPacket){0, 5, ADDRESS, 0, 0};
    case GET_CONFIGURATION_SIZE: return (SetupPacket){TO_HOST, 6, CONFIGURATION << 8, 0, 9};
    case GET_CONFIGURATION:
        return (SetupPacket){TO_HOST, 6, CONFIGURATION << 8, 0, (uint16_t)found->total_size};
    case SET_CONFIGURATION: return (SetupPacket){0, 9, (uint16_t)found->configuration, 0, 0};
    case SET_LINE_CODING: return (SetupPacket){CLASS_TO_INTERFACE, 0x20, 0, interface, 7};
    case SET_CONTROL_LINES: break;
    }
    return (SetupPacket){CLASS_TO_INTERFACE, 0x22, DTR_AND_RTS, interface, 0};
}

UsbPacket next_control_packet(const Instance *instance) {
    const UsbHost *host = instance->usb_host;
    const SetupPacket setup = setup_of(host);
    const bool reads = setup.type & TO_HOST;
    UsbPacket packet = {.token = USB_IN};
    if (host->stage == STAGE_SETUP) {
        packet = (UsbPacket){.token = USB_SETUP, .size = sizeof setup};
        memcpy(packet.bytes, &setup, sizeof setup);
    } else if (host->stage == STAGE_DATA && !reads) {  // the line coding: the baud rate, and 8N1
        packet = (UsbPacket){.token = USB_OUT, .size = setup.length, .bytes[6] = 8};
        memcpy(packet.bytes, &instance->core->setup.baud, sizeof(uint32_t));
    } else if (host->stage == STAGE_STATUS && reads) {
        packet.token = USB_OUT;
    }
    return packet;
}

static bool is_packet_size(uint32_t size) {
    return size >= SMALLEST_PACKET && size <= USB_PACKET_SIZE;
}

// The port is the first ACM interface with the data interface that follows it. RNDIS poses as ACM too.
static void read_interface(UsbHost *host, const uint8_t *descriptor) {
    Descriptors *found = &host->descriptors;
    UsbStatus *status = &host->status;
    const uint8_t number = descriptor[2], alternative = descriptor[3], class = descriptor[5];
    if (!alternative && status->interface_count < MAX_INTERFACES)
        status->classes[status->interface_count++] = class;
    if (found->has_port) {
        found->is_in_port = class == DATA && !alternative && !status->in_endpoint;
    } else if (class == COMMUNICATIONS && descriptor[6] == ABSTRACT_CONTROL &&
               descriptor[7] != VENDOR_PROTOCOL) {
        found->has_port = found->is_in_port = true;
        found->control_interface = number;
    }
}

static void read_endpoint(UsbHost *host, const uint8_t *descriptor) {
    Descriptors *found = &host->descriptors;
    const uint32_t number = descriptor[2] & 15, kind = descriptor[3] & 3;
    const uint32_t size = descriptor[4] | descriptor[5] << 8;
    if (kind == INTERRUPT && descriptor[2] & TO_HOST) {
        found->notification_endpoint = number;
    } else if (kind == BULK && descriptor[2] & TO_HOST) {
        host->status.in_endpoint = number;
        found->in_size = size;
    } else if (kind == BULK) {
        host->status.out_endpoint = number;
        found->out_size = size;
    }
}

static void read_configuration_byte(UsbHost *host, uint8_t byte) {
    Descriptors *found = &host->descriptors;
    if (found->position < sizeof found->current) found->current[found->position] = byte;
    if (++found->position < found->current[0]) return;
    const uint32_t size = found->position, type = found->current[1];
    found->position = 0;
    if (type == INTERFACE && size >= 9) read_interface(host, found->current);
    else if (type == ENDPOINT && size >= 7 && found->is_in_port) read_endpoint(host, found->current);
}

static void read_data(UsbHost *host, const UsbPacket *packet) {
    for (uint32_t index = 0; index < packet->size; index++) {
        if (host->status.request == GET_CONFIGURATION) read_configuration_byte(host, packet->bytes[index]);
        else host->descriptors.current[host->moved + index] = packet->bytes[index];
    }
}

// At the end of a transfer. False if what it has read cannot be right.
static bool accept_descriptor(UsbHost *host) {
    Descriptors *found = &host->descriptors;
    const uint8_t *bytes = found->current;
    switch (host->status.request) {
    case GET_DEVICE:
        found->control_size = bytes[7];
        return host->moved == SMALLEST_PACKET && bytes[1] == DEVICE && is_packet_size(found->control_size);
    case GET_CONFIGURATION_SIZE:
        found->total_size = bytes[2] | bytes[3] << 8;
        found->configuration = bytes[5];
        return host->moved == 9 && bytes[1] == CONFIGURATION && found->total_size >= 9;
    case GET_CONFIGURATION:
        return !found->has_port || (is_packet_size(found->in_size) && is_packet_size(found->out_size));
    default: return true;
    }
}

static ControlResult fail(UsbHost *host, UsbFault fault) {
    host->status.fault = fault;
    return CONTROL_HAS_FAILED;
}

ControlResult after_control_packet(UsbHost *host, const UsbPacket *packet, UsbHandshake handshake) {
    const SetupPacket setup = setup_of(host);
    // A port need not have a line's settings, and hosts open it all the same.
    if (handshake == USB_STALL)
        return setup.type == CLASS_TO_INTERFACE ? CONTROL_IS_DONE : fail(host, FAULT_STALL);
    if (host->stage == STAGE_STATUS)
        return accept_descriptor(host) ? CONTROL_IS_DONE : fail(host, FAULT_DESCRIPTOR);
    if (host->stage == STAGE_SETUP) {
        host->moved = 0;
        host->stage = setup.length ? STAGE_DATA : STAGE_STATUS;
        return CONTROL_GOES_ON;
    }
    const uint32_t full_size = (uint32_t)later(host->descriptors.control_size, SMALLEST_PACKET);
    if (packet->size > full_size || host->moved + packet->size > setup.length)
        return fail(host, FAULT_LONG_PACKET);
    if (packet->token == USB_IN) read_data(host, packet);
    host->moved += packet->size;
    if (host->moved == setup.length || packet->size < full_size) host->stage = STAGE_STATUS;
    return CONTROL_GOES_ON;
}
