"""Questions about a history: positions, causality, checkpoints and differences."""
