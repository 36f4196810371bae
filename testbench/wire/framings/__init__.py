"""The stock framings, and what they share."""
