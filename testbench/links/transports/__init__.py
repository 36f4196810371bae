"""Links that reach a device: a port, a socket, a process or a simulator."""
