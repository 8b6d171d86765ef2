"""Follow live sources into the log, and resume where they stopped."""
