"""A home and its log: the entry point for everything but a bare producer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log
from fabriclog.operations.engines import open_engine
from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.operations.spools import spool_doubts
from fabriclog.projections.pipeline.projector import (
    CannotProject,
    Projected,
    amending,
    project,
    require_intact,
    settle_catalog,
)
from fabriclog.projections.pipeline.run import Progress
from fabriclog.projections.query.model_sets import MODEL_SETS
from fabriclog.projections.store.cut import SeqRange
from fabriclog.projections.store.home import Home
from fabriclog.replay.context import Context
from fabriclog.replay.cuts import checkpoints, gaps
from fabriclog.replay.cuts.checkpoints import Checkpoint, CheckpointVerdict
from fabriclog.replay.cuts.coverage import LogStatus
from fabriclog.replay.cuts.lookup import clocks_of, find_epoch
from fabriclog.replay.cuts.pruned import topics_gone
from fabriclog.replay.state import State
from fabriclog.schemas.errors import HomeNotFound, IncompleteCut, InvalidInput, LogUnavailable
from fabriclog.schemas.validation import check_field

# What only writing or checking needs is loaded on use, so that a question does not wait for it.
if TYPE_CHECKING:
    from fabriclog.operations.bases import SharedBase
    from fabriclog.operations.prune import Pruned
    from fabriclog.operations.refill import Refilled
    from fabriclog.producers.append.append_lines import Appended
    from fabriclog.producers.live.producer import Producer
    from fabriclog.replay.cuts.verification import Check
    from fabriclog.replay.detectors.detector import Finding

logger = logging.getLogger("fabriclog")

OWN_SOURCE = "fabriclog"

# How long a question waits for another process's projector, before it answers from what there is.
_PROJECTOR_WAIT_SECONDS = 20
_PRUNED_KV = "SELECT sum(folded) FROM store.pruned WHERE source = ? AND epoch = ?"


@dataclass(frozen=True)
class Voided:
    """What `void` took back, and how to undo that."""

    epoch: str
    events: int
    by: str | None
    """The epoch that wrote the void, which can be voided in turn. None if it was void already."""


def open(
    home: PathLike | None = None,
    log: str | None = None,
    *,
    create: bool = False,
    progress: Progress | None = None,
) -> Recorder:
    """Open a home. With `create`, a home that does not exist is made on the first write."""
    recorder = Recorder(locate(home, log), create=create, progress=progress)
    if not create:
        recorder.require_home()
    return recorder


class Recorder:
    """An open home with its log. It appends events, projects them, and gives the `State` at any position."""

    def __init__(
        self, location: Location, *, create: bool = False, progress: Progress | None = None
    ) -> None:
        self.location = location
        self.home = location.home
        self.log_url = location.log_url
        self._projections = Home(location.home)
        self._create = create
        self._progress = progress
        self._log: Log | None = None

    @property
    def log(self) -> Log:
        """The log itself, opened on first use."""
        if self._log is None:
            self._log = open_log(self.home, self.log_url, create=self._create)
        return self._log

    @property
    def exists(self) -> bool:
        """Whether there is anything to ask. A Kafka log is taken to exist."""
        try:
            is_embedded = (self.home / LOG_FILE).exists()
            return bool(self.log_url) or is_embedded or self._projections.has_projections()
        except OSError as error:
            raise LogUnavailable(f"cannot read {self.home}: {error.strerror}") from error

    def require_home(self) -> None:
        """Raise `HomeNotFound` unless there is a home."""
        if not self.exists:
            raise HomeNotFound(
                f"there is no fabriclog home at {self.home}. Name one with --home or "
                "FABRICLOG_HOME, or start one with `fabriclog import` or `fabriclog append`"
            )

    def producer(self, source: str, **options: Any) -> Producer:
        """Start a new epoch of `source`. Close it before this recorder."""
        from fabriclog.producers.live.producer import Producer

        return Producer(self.log, source, **{"clock_of": self.clocks_of, **options})

    def append(
        self,
        path: PathLike,
        *,
        source: str = "cli",
        on_bytes: Callable[[int], None] | None = None,
    ) -> Appended:
        """Append a file of JSON lines, or standard input for "-": all of it, or nothing."""
        from fabriclog.producers.append.json_lines import LINE_LENGTH_MAX
        from fabriclog.schemas.text import display_name, open_text

        with open_text(path, on_bytes=on_bytes, line_max=2 * LINE_LENGTH_MAX) as lines:
            return self.append_lines(lines, name=display_name(path), source=source)

    def append_lines(
        self, lines: Iterable[str], *, name: str = "input", source: str = "cli"
    ) -> Appended:
        from fabriclog.producers.append.append_lines import append_lines

        return append_lines(
            lambda: self.log, lines, name=name, source=source, clock_of=self.clocks_of
        )

    def project(
        self,
        *,
        rebuild: bool = False,
        skip_lost: bool = False,
        engine: str = "local",
        ray_address: str | None = None,
    ) -> Projected:
        """Bring the projections and `state.duckdb` up to date. Questions do so by themselves."""
        with closing(open_engine(engine, self.location, ray_address)) as opened:
            return project(
                self._projections,
                self.log,
                rebuild=rebuild,
                skip_lost=skip_lost,
                progress=self._progress,
                engine=opened,
            )

    def refill(self, *, skip_lost: bool = False) -> Refilled:
        """Append to the log what it has lost and the store still has, as after a restore."""
        from fabriclog.operations.refill import refill

        self.require_home()
        with closing(open_log(self.home, self.log_url, create=True)) as log:
            return refill(self._projections, log, skip_lost=skip_lost)

    def prune(
        self,
        *topics: str,
        before: str | None = None,
        keep: str | None = None,
        archive: PathLike | None = None,
        dry_run: bool = False,
        before_deleting: Callable[[Pruned], None] | None = None,
    ) -> Pruned:
        """Delete the `kv` or `metrics` events up to a position, or all but the last `keep`, as in 7d.

        The state at that point becomes the home's base, so later cuts keep their digests. With
        `archive`, the events are first written to that folder as Avro.
        """
        from fabriclog.operations.prune import PruneRequest, prune

        request = PruneRequest(topics, before, keep, archive)
        self.project()
        return prune(
            self._projections, self.log, request, dry_run=dry_run, before_deleting=before_deleting
        )

    def share_base(self, folder: PathLike) -> SharedBase:
        """Write or update a base in a folder, from which other homes of this log can start."""
        from fabriclog.operations.bases import share_base

        self.project()
        return share_base(self._projections, folder)

    def start_from_base(self, folder: PathLike) -> bool:
        """Start a new home from a shared base. It does nothing, and is False, if this one has begun."""
        from fabriclog.operations.bases import start_from_base

        return start_from_base(self._projections, self.log, folder)

    def at(self, position: str = "head") -> State:
        """The cluster at a position. With the log out of reach, from what was projected before."""
        status = self._catch_up()
        return State(self._projections.newest(), position, status, self.log_url)

    def clocks_of(self, ids: list[str]) -> dict[str, int]:
        """The clocks of those of the events that the log has."""
        if not self.exists:
            return {}
        with self.at() as state:
            return clocks_of(state.head, pa.table({"id": pa.array(ids, pa.string())}))

    def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints of the log, oldest first."""
        with self.at() as state:
            return checkpoints.list_checkpoints(state.head)

    def create_checkpoint(
        self, name: str, at: str = "head", *, allow_gaps: bool = False
    ) -> Checkpoint:
        check_field("name", name)
        self.project()
        with self.at(at) as state:
            if name in checkpoints.checkpoint_names(state.head):
                raise InvalidInput(f"checkpoint {name!r} exists, and a name is never reused")
            if gone := topics_gone(state.snapshot):
                raise IncompleteCut(
                    f"the cut at {state.position} lies before the horizon of {gone[0]}, whose "
                    "events were pruned, so a checkpoint of it could never be verified"
                )
            if not allow_gaps and (obstacles := _obstacles_to_checkpoint(state)):
                with state.at("stable") as stable:
                    or_stable = "" if _obstacles_to_checkpoint(stable) else "--at stable, or "
                raise IncompleteCut(
                    f"the cut at {state.position} is {obstacles[0]}. Use {or_stable}"
                    "--allow-gaps to record what is missing as left out"
                )
            marks = checkpoints.marking_events(state.snapshot, name)
        with self.producer(OWN_SOURCE) as producer:
            ids = [producer.emit(mark) for mark in marks]
        with self.at() as state:
            checkpoint = checkpoints.find_checkpoint(state.head, name)
        if checkpoint.id != ids[0]:
            raise InvalidInput(f"someone else made a checkpoint {name!r} just now")
        return checkpoint

    def verify_checkpoint(self, name: str) -> CheckpointVerdict:
        """Fold a checkpoint's events again from nothing, and compare the digest."""
        with self.at() as state:
            checkpoint = checkpoints.find_checkpoint(state.head, name)
            return checkpoints.verify_checkpoint(state.head, checkpoint)

    def void(self, epoch: str, *, message: str | None = None) -> Voided:
        """Take back a whole epoch, given as `source/epoch`, shortened where that is unambiguous."""
        self.project()
        with self.at() as state:
            target = find_epoch(state.head, epoch)
            [(events, is_void)] = state.head.rows(
                "SELECT events, voided FROM sources WHERE source = ? AND epoch = ?", list(target)
            )
            if not is_void and (pruned := state.head.value(_PRUNED_KV, list(target))):
                logger.warning(
                    "%s KV events of %s were pruned, and keep their effect: answers about KV will "
                    "say that they are incomplete",
                    f"{pruned:,}",
                    target,
                )
        voided = Voided(str(target), events, None)
        if is_void:
            return voided
        with self.producer(OWN_SOURCE) as producer:
            producer.source_voided(target.source, target.epoch, message=message)
            return replace(voided, by=f"{OWN_SOURCE}/{producer.epoch}")

    def accept_gaps(
        self, ranges: Iterable[str] | None = None, *, message: str | None = None
    ) -> list[SeqRange]:
        """Record that missing events are lost for good, so that `stable` moves past them.

        A range is written as in sched/1#7..9, and None means all. Returns those newly accepted.
        """
        self.project()
        with self.at() as state:
            accepted = gaps.to_accept(state.head, ranges)
        with self.producer(OWN_SOURCE) as producer:
            for event in gaps.accepting_events(accepted, message):
                producer.emit(event)
        return accepted

    def save_findings(self, findings: Iterable[Finding], position: str = "head") -> None:
        """Make these the rows of the view `saved_findings`."""
        from fabriclog.replay.detectors.run import findings_table

        table = findings_table(findings, position)
        with amending(self._projections) as store:
            store.replace("saved_findings", table)

    def prepare_for_analysis(self) -> None:
        """Save in `state.duckdb` the incidents of what was projected, and what makes its macros quick."""
        from fabriclog.replay.model_rows import model_table

        with Context(self._projections.newest(), "head", LogStatus(None, {}, ())) as context:
            is_current = context.snapshot.value("SELECT bool_and(is_current) FROM store.model_ages")
            table = None if is_current else model_table(context, MODEL_SETS)
        if table is None:
            settle_catalog(self._projections)
            return
        with amending(self._projections, settled=True) as store:
            store.replace("saved_model", table)

    def verify(self) -> list[Check]:
        """Check the log, the store's files, and the projections against a rebuild."""
        from fabriclog.replay.cuts.verification import Check, check_store, verify

        if not (files := check_store(self._projections)).ok:
            return [files]
        try:
            self.project()
        except CannotProject as error:
            if not self._projections.has_projections():
                raise
            logger.warning("%s. They are checked as far as they reach", error)
        with closing(self._projections.newest()) as generation:
            checks = [files, *verify(generation, self.log, self._progress)]
        waiting = spool_doubts(self.location, self.log)
        return checks + [Check("spools", each.topics is None, each.note) for each in waiting]

    def close(self) -> None:
        """Close the log."""
        if self._log is not None:
            self._log.close()
            self._log = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Recorder of {self.home}>"

    def _catch_up(self) -> LogStatus:
        has_projections = self._projections.has_projections()
        try:
            project(
                self._projections,
                self.log,
                wait_seconds=_PROJECTOR_WAIT_SECONDS if has_projections else -1,
                progress=self._progress,
            )
            return LogStatus(
                None, self.log.withheld(), tuple(spool_doubts(self.location, self.log))
            )
        except (LogUnavailable, CannotProject) as error:
            if not has_projections:
                raise
            require_intact(self._projections)
            return LogStatus(str(error), {}, tuple(spool_doubts(self.location, None)))


def _obstacles_to_checkpoint(state: State) -> list[str]:
    return checkpoints.obstacles(state.head, state.snapshot, state.coverage)
