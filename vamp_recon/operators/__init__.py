"""Measurement operators, one kind a file."""
