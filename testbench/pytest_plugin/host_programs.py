"""Fixtures for tests of a host program. Like the plugin itself, it imports the rest only when it is used."""
