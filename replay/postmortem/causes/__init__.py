"""Finds the causes of one job's problem."""
