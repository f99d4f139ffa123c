"""Test a model by editing pixels and running the backbone again. See docs/audit.md."""
