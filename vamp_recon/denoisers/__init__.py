"""Denoisers, and the Monte-Carlo estimate of their divergence."""
