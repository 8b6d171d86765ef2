"""The demo's outage, and what someone who went by wall clocks would make of its saves."""

from datetime import datetime
from typing import NamedTuple

from fabriclog.operations.recorder import Recorder
from fabriclog.operations.simulate import Simulated, simulate
from fabriclog.replay.postmortem.answers import Incident
from fabriclog.replay.state import State

CHECKPOINT = "before-fault"

# By its times a save is sound if every rank wrote one step, before anyone reported a later one.
_SAVES_BY_WALL_CLOCK = """
SELECT save, step, count(DISTINCT rank), min(time), max(time)
FROM job_events AS s
WHERE type = 'job.saved' AND job = $job AND time < $failed
GROUP BY save, step
HAVING count(DISTINCT rank) = max(ranks)
    AND max(time) < (SELECT min(time) FROM job_events WHERE job = $job AND step > s.step)
ORDER BY max(time) DESC
"""


class DatedSave(NamedTuple):
    """A training save, with the recorded times of its first and last shard."""

    name: str
    step: int
    ranks: int
    first_time: datetime
    last_time: datetime


def record_demo(recorder: Recorder, seed: int) -> tuple[Simulated, Incident]:
    simulated = simulate(recorder, "outage", seed=seed)
    with recorder.at() as state:
        incident = state.incident()
    if incident.first_cause and CHECKPOINT not in [each.name for each in recorder.checkpoints()]:
        recorder.create_checkpoint(CHECKPOINT, f"clock:{incident.first_cause.clock - 1}")
    return simulated, incident


def saves_by_wall_clock(state: State, job: str, failed: datetime | None) -> list[DatedSave]:
    """A job's saves that look sound by their recorded times alone, the latest first."""
    rows = state.snapshot.rows(_SAVES_BY_WALL_CLOCK, {"job": job, "failed": failed})
    return list(map(DatedSave._make, rows))
