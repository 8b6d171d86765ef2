"""Post-mortem detectors, run on demand."""
