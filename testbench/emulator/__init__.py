"""Bare-metal firmware, run in Unicorn or QEMU, and the place in its source where it stopped."""
