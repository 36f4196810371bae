"""Firmware files, and their fit to a board."""
