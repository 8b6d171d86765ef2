"""A seeded simulation of a disaggregated cluster, and of the ways in which it fails."""
