"""The searches that need an emulator's view of the firmware."""
