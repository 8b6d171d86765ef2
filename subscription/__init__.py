"""Delivers a log to a downstream service: each event once, and causes first."""
