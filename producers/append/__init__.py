"""Appends events that are given as JSON lines."""
