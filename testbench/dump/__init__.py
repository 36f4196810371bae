"""Tensor dumps in Ascend's format: recording calls, reading them back, and comparing two runs."""
