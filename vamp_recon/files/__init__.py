"""Problem, result, checkpoint and schedule files, and other programs' formats."""
