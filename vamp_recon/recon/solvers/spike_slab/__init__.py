"""The sparse prior for columns that are alike."""
