"""What a site needs to add a format, a detector or a collector. See docs/extending.md."""

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, Settings, Threshold

__all__ = ["Context", "Detector", "Harm", "Settings", "Threshold"]
