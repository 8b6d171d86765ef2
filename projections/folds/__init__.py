"""Folds events into the spans of state."""
