"""The event store, the SQL folds over it, and the published catalog."""
