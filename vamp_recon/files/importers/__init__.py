"""Other programs' formats. Each importer returns the fields of a problem file."""
