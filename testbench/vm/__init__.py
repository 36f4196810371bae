"""Relay VM executables: their file format, a verifier, and an interpreter that runs kernels on a device."""
