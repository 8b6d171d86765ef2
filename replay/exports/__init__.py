"""A window of the log, in other tools' formats."""
