"""No protocol at all: `fuzz` sends bytes, and reports only what stops the firmware."""

from testbench.protocols.raw.protocol import Raw

PROTOCOL = Raw()
