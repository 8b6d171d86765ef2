"""Analysts' figures, each with its query."""
