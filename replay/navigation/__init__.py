"""Moves through a replay in both directions, quickly enough for a person at the keys."""
