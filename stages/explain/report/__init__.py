"""A run's report: one page that opens offline, with its pictures beside it."""
