"""Linear maps, one kind a file."""
