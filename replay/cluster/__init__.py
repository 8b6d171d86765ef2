"""The cluster of one cut as objects, for post-mortems and detectors to reason about."""
