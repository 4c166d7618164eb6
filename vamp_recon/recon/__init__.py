"""The solvers, and what they need to know of a problem."""
