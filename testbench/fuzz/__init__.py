"""The fuzzer: cases, their generation, and findings."""
