"""The priors that a run can choose from, and the usual ones to offer."""
