"""A target, put on a port for a host program."""
