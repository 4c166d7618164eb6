"""HDF5, MATLAB, NumPy, TIFF and BART files as named arrays. Nothing here knows any physics."""
