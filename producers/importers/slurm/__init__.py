"""Slurm's accounting, node events and topology."""
