"""Names, source lines and call chains."""
