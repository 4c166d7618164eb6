"""Conjugate gradients, Lanczos quadrature and preconditioners."""
