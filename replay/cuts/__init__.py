"""Positions, causal order, coverage and checkpoints: which events a question is about."""
