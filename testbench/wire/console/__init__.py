"""Text that a device prints between its frames."""
