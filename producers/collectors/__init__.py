"""Follow live sources."""
