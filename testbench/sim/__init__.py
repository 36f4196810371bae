"""The simulated MCU."""
