"""The views over the store, at any cut."""
