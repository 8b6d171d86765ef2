"""A seeded simulator of a disaggregated cluster."""
