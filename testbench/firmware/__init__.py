"""Builds the C server in `firmware_stubs/`."""
