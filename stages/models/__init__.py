"""Heads, their losses and priors, tasks, the saved run, and inference."""
