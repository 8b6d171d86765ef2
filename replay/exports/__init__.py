"""A window of the log, as files that other tools read."""
