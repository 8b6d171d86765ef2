"""A detector: a fan that has all but stopped, so that its host will overheat."""

from collections.abc import Iterator

from fabriclog import Finding
from fabriclog.extending import Context, Detector, Harm, Settings, Threshold

# The first slow sample of each stretch, and the clock of the sample that ended it.
_STALLS = """
WITH samples AS (
    SELECT id, resource, clock, value, value < $rpm AS is_slow
    FROM metric_events WHERE effective AND name = 'rpm'
), changes AS (
    FROM samples
    QUALIFY is_slow IS DISTINCT FROM lag(is_slow) OVER (PARTITION BY resource ORDER BY clock)
)
SELECT *, lead(clock) OVER (PARTITION BY resource ORDER BY clock) AS to_clock
FROM changes QUALIFY is_slow
"""


def find_stalls(context: Context, settings: Settings) -> Iterator[Finding]:
    for row in context.query(_STALLS, {"rpm": settings["rpm"]}):
        yield Finding(
            kind="stalled_fan",
            subject=row["resource"],
            message=f"a fan slowed to {row['value']:,.0f} rpm",
            evidence="inferred",
            events=(row["id"],),
            clock=row["clock"],
            to_clock=row["to_clock"],
        )


DETECTOR = Detector(
    "stalled_fan",
    find_stalls,
    harm=Harm.BREAKS,
    is_hardware=True,
    is_incident=True,
    thresholds={"rpm": Threshold(500.0, "A fan that is slower than this has stalled.")},
)
