"""The types of fields. Each is one class, which says what a value may be and what its bytes are."""
