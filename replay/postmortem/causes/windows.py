"""How long after a fault its harm can show. These are the table [causes] of the thresholds."""

from collections.abc import Mapping
from typing import NamedTuple

from fabriclog.schemas.times import MINUTE


class Windows(NamedTuple):
    """Durations in microseconds."""

    crash: int
    timeout: int
    hang: int
    skew: int

    @classmethod
    def of(cls, settings: Mapping[str, float]) -> "Windows":
        return cls(*(round(settings[f"{name}_minutes"] * MINUTE) for name in cls._fields))
