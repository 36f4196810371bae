"""Firmware in QEMU."""
