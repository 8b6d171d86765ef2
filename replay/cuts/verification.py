"""Checks a log, and the projections against a rebuild from it."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fabriclog.log.protocol import Log
from fabriclog.projections.pipeline.base import base_damage
from fabriclog.projections.pipeline.integrity import check_all
from fabriclog.projections.pipeline.projector import rebuild_aside
from fabriclog.projections.pipeline.run import Progress
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.query.views import EVENT_VIEWS
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.home import Generation, Home
from fabriclog.projections.store.manifest import StoreDamaged
from fabriclog.replay.cuts.checkpoints import PRUNED, each_checkpoint, verify_checkpoint
from fabriclog.replay.cuts.coverage import truncation_note

# The other views are parts of these.
_COMPARED = (
    *EVENT_VIEWS.values(),
    *("resource_history", "allocation_history", "queue_history", "fault_history", "kv_history"),
    *("gaps", "findings", "rejects"),
)
_MEND = "run `fabriclog project --rebuild`"


@dataclass(frozen=True)
class Check:
    """The outcome of one check of `verify`."""

    check: str
    ok: bool
    message: str


def check_store(home: Home) -> Check:
    try:
        with closing(home.newest()) as generation:
            damage, files = check_all(home, generation.manifest), generation.manifest.all_parts()
    except StoreDamaged as error:
        damage, files = [error.damage], []
    return _check("store", [*damage, _MEND] if damage else [], f"{len(files):,} files are intact")


def verify(generation: Generation, log: Log, progress: Progress | None = None) -> list[Check]:
    """Check the store, the log, the projections and the checkpoints.

    A log that cannot be read raises `LogError`. Anything else is a failed check.
    """
    records = sum(generation.manifest.offsets.values())
    problems, home = log.check(), Home(generation.home)
    base, base_problems = Generation(home.base.data, home.base.last_intact()), []
    if generation.manifest.prunes:
        base_problems = base_damage(home, generation.manifest)
    # The store has all that its base has, and stands in for one that is damaged or newer.
    if base_problems or base.manifest.prunes != generation.manifest.prunes:
        base = generation
    with tempfile.TemporaryDirectory(prefix="fabriclog-") as folder:
        scratch = Home(Path(folder))
        rebuild_aside(generation, base, log, scratch, progress)
        with (
            closing(scratch.newest()) as fresh,
            closing(Snapshot(fresh, Cut())) as rebuilt,
            closing(Snapshot(generation, Cut())) as stored,
        ):
            if truncated := fresh.manifest.truncated:
                problems.append(truncation_note(truncated))
            checks = [_check("log", problems, f"{log.location} is sound")]
            if generation.manifest.prunes:
                advice = [_MEND] * bool(base_problems)
                checks.append(_check("base", base_problems + advice, f"{home.base.path} is intact"))
            differing = [
                f"{view} differs from a rebuild: {_MEND}"
                for view in _COMPARED
                if _fingerprint(stored, view) != _fingerprint(rebuilt, view)
            ]
            checks.append(
                _check("projections", differing, f"equal a rebuild of {records:,} records")
            )
            for checkpoint in each_checkpoint(rebuilt):
                verdict = verify_checkpoint(rebuilt, checkpoint)
                is_sound = verdict.ok or verdict.changed == PRUNED
                checks.append(Check(f"checkpoint {verdict.name}", is_sound, verdict.message))
    return checks


def _check(name: str, problems: list[str], otherwise: str) -> Check:
    return Check(name, not problems, "; ".join(problems) or otherwise)


def _fingerprint(snapshot: Snapshot, view: str) -> object:
    """Both sides are hashed in this process, so DuckDB's own hash will do."""
    columns = [row[:2] for row in snapshot.rows(f"DESCRIBE {view}")]
    # The order within a set or a map depends on which copy of an event came first.
    values = (
        f'list_sort(map_entries("{name}"))' if kind.startswith("MAP") else f'"{name}"'
        for name, kind in columns
    )
    return snapshot.rows(f"SELECT count(*), sum(hash({', '.join(values)})) FROM {view}")
