"""The projector, which moves the store forward through the log."""
