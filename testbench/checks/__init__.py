"""The contract: a model of what a device owes, a rig that holds it to that, and the named checks."""
