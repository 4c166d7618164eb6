"""Jobs: the items of a problem file, run by workers, saved as they go, and joined into a result."""
