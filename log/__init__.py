"""The log: one small protocol that moves bytes, and its implementations."""
