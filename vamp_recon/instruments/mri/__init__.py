"""Cartesian and non-Cartesian MRI."""
