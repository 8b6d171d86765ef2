"""The projector as a service: it follows the log, and can checkpoint, publish and prune as it goes."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from fabriclog.operations.location import PathLike
from fabriclog.operations.recorder import OWN_SOURCE, Recorder
from fabriclog.operations.service.metrics import Metrics, serve
from fabriclog.operations.service.pacer import Pacer
from fabriclog.operations.service.upkeep import Upkeep
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.pipeline.projector import CannotProject, ProjectorBusy, project
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.home import Home
from fabriclog.replay.cuts.checkpoints import checkpoint_names, marking_events
from fabriclog.replay.cuts.coverage import LogStatus
from fabriclog.replay.cuts.gaps import IS_AWAITED
from fabriclog.replay.state import State
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from fabriclog.schemas.model import BOOKKEEPING_TYPES

if TYPE_CHECKING:
    from fabriclog.operations.service.publisher import Publisher

logger = logging.getLogger("fabriclog")

# The projector's lock is free during the pause, which is when other commands get their turn.
_PAUSE_SECONDS = 0.2
# Under load a pass takes longer than that, and a long pause would only add to the lag.
_BUSY_RECORDS, _BUSY_PAUSE_SECONDS = 2000, 0.03
_RETRY_SECONDS = 1.0
_LOCK_WAIT_SECONDS = 1.0
_CHECKPOINT_PREFIX = "auto-"

# Neither checkpoints nor heartbeats count, or an idle cluster would be checkpointed for ever.
_CLUSTER_EVENTS = """
SELECT
    (SELECT coalesce(sum(events), 0) FROM store.frontier WHERE source <> $own)
    - (SELECT count(*) FROM store.control_events WHERE source <> $own AND type IN $bookkeeping)
"""


class _Stopped(Exception):
    """Raised to break off a long catch-up. What that has committed stays."""


class Follower:
    """Keeps a home's projections up to date, pass after pass, as `project --follow` does.

    `keep` says for how long to keep a topic's events, as in `{"kv": "7d"}`.
    """

    def __init__(
        self,
        recorder: Recorder,
        *,
        checkpoint_every: int | None = None,
        publish: bool = False,
        rebuild: bool = False,
        skip_lost: bool = False,
        engine: Engine | None = None,
        keep: Mapping[str, str] | None = None,
        archive: PathLike | None = None,
        share_base: PathLike | None = None,
    ) -> None:
        if checkpoint_every is not None and checkpoint_every < 1:
            raise InvalidInput(f"--checkpoint-every must be 1 or more, not {checkpoint_every}")
        self.metrics = Metrics()
        self._recorder = recorder
        self._home = Home(recorder.home)
        self._checkpoint_every = checkpoint_every
        self._publisher = _publisher(recorder) if publish else None
        self._rebuild, self._skip_lost = rebuild, skip_lost
        self._engine = engine
        self._upkeep = Upkeep(self._home, self.metrics, keep or {}, archive, share_base)
        self._pacer = Pacer()
        self._generation: int | None = None
        self._awaits_stable = False
        self._read = self._rejects = 0
        self._checkpointed = 0
        self._is_stopped = False

    def run(self) -> None:
        """Follow until `stop`. An unavailable log is waited for, and a damaged one raises."""
        with suppress(_Stopped):
            while not self._is_stopped:
                try:
                    self._step_if_due()
                except (LogUnavailable, CannotProject) as error:
                    if self.metrics.problem is None:
                        logger.warning("%s; still trying", error)
                    self.metrics.problem = str(error)
                else:
                    if self.metrics.problem is not None:
                        logger.warning("following %s again", self._recorder.log.location)
                    self.metrics.problem = None
                pause = _BUSY_PAUSE_SECONDS if self._read >= _BUSY_RECORDS else _PAUSE_SECONDS
                self._pause(pause if self.metrics.problem is None else _RETRY_SECONDS)

    @contextmanager
    def serving_metrics(self, address: str) -> Iterator[str]:
        """Serve its own metrics and the cluster's during a block. Gives the server's URL."""
        from fabriclog.operations.service.cluster_series import ClusterSeries

        self.metrics.registry.register(series := ClusterSeries(self._home))
        with serve(self.metrics, address) as url, series.measuring():
            yield url

    def stop(self) -> None:
        """Make `run` return. Another thread or a signal handler may call it."""
        self._is_stopped = True

    def step(self) -> None:
        """One pass: catch up, and then measure, publish and checkpoint what was committed."""
        self._project()
        with closing(self._home.newest()) as generation:
            manifest = generation.manifest
            end = self._recorder.log.end()
            self.metrics.lag.set(
                sum(at - manifest.offsets.get(name, 0) for name, at in end.items())
            )
            # Any reading command may have made the commit, so this process's own reads say little.
            is_new = manifest.generation != self._generation
            if manifest.generation and (is_new or (self._publisher and self._publisher.is_due)):
                with State(generation.reopen(), "head", LogStatus()) as state:
                    self._measure(state)
                    if self._publisher:
                        self.metrics.published.inc(self._publisher.publish(state.head))
                    if self._checkpoint_every:
                        self._checkpoint_if_due(state, self._checkpoint_every)
                self._generation = manifest.generation
        if not self._rebuild:
            self._upkeep.run(self._recorder.log, manifest)
            self._pacer.passed(manifest.offsets, is_eager=self._awaits_stable)
        self.metrics.last_pass.set_to_current_time()

    def _step_if_due(self) -> None:
        self._read = 0
        if self._pacer.is_due(self._recorder.log):
            self.step()
        else:
            self.metrics.lag.set(self._pacer.waiting)
            self.metrics.last_pass.set_to_current_time()

    def _project(self) -> None:
        try:
            self._read = project(
                self._home,
                self._recorder.log,
                rebuild=self._rebuild,
                skip_lost=self._skip_lost,
                wait_seconds=_LOCK_WAIT_SECONDS,
                progress=self._on_progress,
                engine=self._engine,
            ).read
            self._rebuild = False
        except ProjectorBusy:
            # Another command is doing this very work.
            pass

    def _on_progress(self, done: int, total: int) -> None:
        self.metrics.lag.set(total - done)
        if self._is_stopped and done < total:
            raise _Stopped

    def _measure(self, state: State) -> None:
        head, metrics = state.head, self.metrics
        [(gaps, missing, awaited)] = head.rows(
            f"SELECT count(*), sum(to_seq - from_seq + 1), count(*) FILTER ({IS_AWAITED}) FROM gaps"
        )
        rejects = head.value("SELECT count(*) FROM rejects")
        if rejects > self._rejects:
            logger.warning("unreadable records: %d in all; see the `rejects` view", rejects)
        self._rejects = rejects
        lost = head.generation.manifest.lost
        metrics.gaps.set(gaps)
        metrics.missing.set(missing or 0)
        metrics.awaited_gaps.set(awaited)
        metrics.rejects.set(rejects)
        metrics.lost.set(sum(each.to_offset - each.from_offset + 1 for each in lost))
        metrics.events.set(state.events)

    def _checkpoint_if_due(self, state: State, every: int) -> None:
        """Checkpoint the stable cut if it has `every` more events than the last checkpoint.

        A checkpoint's name says how many events it counted, so a restart knows that too.
        """
        due_at = every + max(
            [self._checkpointed, *map(_count_in_name, checkpoint_names(state.head))]
        )
        # Heartbeats move the stable cut, so none is held back while a checkpoint waits for that.
        self._awaits_stable = _cluster_events(state.head) >= due_at
        if not self._awaits_stable:
            return
        with state.at("stable") as stable:
            if (count := _cluster_events(stable.snapshot)) < due_at:
                return
            # The stable cut's only gaps were dropped or accepted. They are marked as left out.
            marks = marking_events(stable.snapshot, f"{_CHECKPOINT_PREFIX}{count}")
        with self._recorder.producer(OWN_SOURCE) as producer:
            for mark in marks:
                producer.emit(mark)
        self._checkpointed, self._awaits_stable = count, False
        self.metrics.checkpoints.inc()

    def _pause(self, seconds: float) -> None:
        # Not a threading.Event: setting one from a signal handler can deadlock.
        deadline = time.monotonic() + seconds
        while not self._is_stopped and time.monotonic() < deadline:
            time.sleep(min(seconds, 0.05))


def _publisher(recorder: Recorder) -> "Publisher":
    from fabriclog.log.kafka.log import KafkaLog
    from fabriclog.operations.service.publisher import Publisher

    if recorder.log_url is None or not isinstance(log := recorder.log, KafkaLog):
        raise InvalidInput(
            "--publish writes compacted Kafka topics, and this home has the embedded log. Give "
            "--log kafka://host:port/prefix, or read the state from state.duckdb"
        )
    return Publisher(log)


def _cluster_events(at: Snapshot) -> int:
    parameters = {"own": OWN_SOURCE, "bookkeeping": list(BOOKKEEPING_TYPES)}
    return int(at.value(_CLUSTER_EVENTS, parameters))


def _count_in_name(name: str) -> int:
    digits = name.removeprefix(_CHECKPOINT_PREFIX)
    return int(digits) if digits != name and digits.isdecimal() else 0
