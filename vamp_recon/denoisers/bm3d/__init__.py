"""Two-stage BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007), compiled with numba."""
