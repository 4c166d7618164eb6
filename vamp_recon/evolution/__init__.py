"""State evolution: predict a run, and calibrate a ladder, from an example signal."""
