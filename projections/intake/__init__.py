"""Takes events from the log into the store, each once."""
