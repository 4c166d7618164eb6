"""Problem, result and schedule files, and the way in and out of them."""
