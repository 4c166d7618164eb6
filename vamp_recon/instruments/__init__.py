"""All that is particular to a kind of measurement, other than its linear map."""
