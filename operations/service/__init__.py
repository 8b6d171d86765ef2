"""The projector as a long-running service, with its metrics and its compacted topics."""
