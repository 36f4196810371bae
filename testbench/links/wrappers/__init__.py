"""Links that wrap a link, and change what passes through it."""
