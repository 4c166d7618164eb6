"""One algorithm a file, and the fall-backs that wrap them."""
