// The USB host that each device controller is plugged into. native/usb.py mirrors `UsbStatus` and its enums.
#pragma once

#include "internal.h"

typedef enum {
    USB_DETACHED,
    USB_DEBOUNCING,
    USB_RESETTING,
    USB_ENUMERATING,
    USB_OPEN,
    USB_NO_PORT,  // it has no CDC-ACM function
    USB_FAILED,   // at `UsbStatus.request`
} UsbPhase;

// The control transfers of an enumeration, in their order.
typedef enum {
    GET_DEVICE,
    SET_ADDRESS,
    GET_CONFIGURATION_SIZE,
    GET_CONFIGURATION,
    SET_CONFIGURATION,
    SET_LINE_CODING,
    SET_CONTROL_LINES,
} UsbRequest;

typedef enum { FAULT_NONE, FAULT_TIMEOUT, FAULT_STALL, FAULT_DESCRIPTOR, FAULT_LONG_PACKET } UsbFault;

enum { MAX_INTERFACES = 8 };

typedef struct {
    uint32_t phase, request, fault;
    uint32_t has_opened;  // since the chip's reset
    uint32_t held;        // bytes of a full packet that no short one has followed
    uint32_t in_endpoint, out_endpoint;
    uint32_t in_handshake, out_handshake;  // as they were when the status was asked for
    uint32_t interface_count;
    uint8_t classes[MAX_INTERFACES];
} UsbStatus;

// Descriptors are read as they arrive, so that a configuration may be of any size.
typedef struct {
    uint8_t current[9];  // the start of the one that is arriving
    uint32_t position;
    bool has_port, is_in_port;
    uint32_t total_size, configuration, control_interface, notification_endpoint;
    uint32_t control_size, in_size, out_size;  // of the endpoints' packets
} Descriptors;

typedef enum { STAGE_SETUP, STAGE_DATA, STAGE_STATUS } ControlStage;

typedef struct UsbHost {
    UsbStatus status;
    Descriptors descriptors;
    ControlStage stage;
    uint32_t moved;  // bytes of the data stage so far
    uint32_t attempts;
    uint32_t read_size;  // of the bulk transfer so far
    bool is_planned;     // USB_HOST_SLOT has an alarm
    bool has_frames;     // and so has USB_FRAME_SLOT
    bool is_served_by_handler;
    bool was_empty;  // the last transfer had no byte
    uint8_t held[USB_PACKET_SIZE];
} UsbHost;

// host.c
EXPORT const UsbStatus *core_usb_status(Core *core, uint32_t port);
uint32_t usb_uses(const Instance *instance);
void usb_alarm(Instance *instance, uint32_t slot);
void usb_read_packet(Instance *instance);
void usb_write_packet(Instance *instance);

// enumeration.c
typedef enum { CONTROL_GOES_ON, CONTROL_IS_DONE, CONTROL_HAS_FAILED } ControlResult;
UsbPacket next_control_packet(const Instance *instance);
ControlResult after_control_packet(UsbHost *host, const UsbPacket *packet, UsbHandshake handshake);
