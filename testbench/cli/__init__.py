"""The command line: arguments and presentation, and no protocol logic."""
