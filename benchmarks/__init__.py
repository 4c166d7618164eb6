"""Benchmarks against peers, and the figures in the docs. Run them from the checkout."""
