"""Fit the model's own parameters beside x. `nuisance` says what one is, and `search` which are kept."""
