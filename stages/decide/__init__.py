"""Decisions from out-of-fold predictions: thresholds, and which labels to check or to add."""
