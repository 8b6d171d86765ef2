"""Dumps of InfiniBand and NVLink topology."""
