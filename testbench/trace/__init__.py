"""Listening to a link: what was said, what was wrong with it, and captures to read later."""
