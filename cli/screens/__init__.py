"""Lays answers out for a person at a terminal."""
