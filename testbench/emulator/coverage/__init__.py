"""Which of the firmware's code has run."""
