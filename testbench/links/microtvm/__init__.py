"""Boards behind a generated microTVM project."""
