"""Bytes in and out: the one link interface, and the links that need nothing but a port or a process."""
