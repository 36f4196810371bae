"""A server for gdb, on firmware in the built-in emulator."""
