"""The choice among priors, strengths and noise levels. `rule` compares them, and `search` says in what order."""
