"""A board that runs its firmware a slice at a time."""
