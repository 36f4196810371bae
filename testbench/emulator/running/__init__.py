"""Boots, waits and hangs: runs of many slices, and whose fault it is when one stops."""
