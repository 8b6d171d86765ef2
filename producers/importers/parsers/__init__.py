"""Readers of tables, JSON, dates and host lists, which the formats share."""
