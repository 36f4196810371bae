"""Board files, with those that are built in."""
