"""Public research traces."""
