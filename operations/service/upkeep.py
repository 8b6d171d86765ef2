"""The chores of a follower that runs for months: pruning, and sharing its base."""

import logging
import math
import time
from collections.abc import Iterable, Mapping

from fabriclog.log.protocol import Log
from fabriclog.operations.bases import share_base
from fabriclog.operations.location import PathLike
from fabriclog.operations.prune import Pruned, PruneRequest, prune
from fabriclog.operations.service.metrics import Metrics
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import Manifest
from fabriclog.projections.store.tables import PRUNABLE_TOPICS, events_table
from fabriclog.schemas.errors import InvalidInput, StoreError
from fabriclog.schemas.times import SECOND
from fabriclog.schemas.typed_times import read_duration

logger = logging.getLogger("fabriclog")

# Each pruning writes all live blocks to the base, so it waits until it can free this share.
_SHARE_OF_WINDOW = 1 / 8
_PRUNE_SECONDS_MAX = 3600.0
_GROWTH_MIN = 10_000
_SHARE_SECONDS = 600.0


def read_keeps(options: Iterable[str]) -> dict[str, str]:
    """Read the values of `--keep`, such as kv=7d. A duration alone is for both topics."""
    parts = [option.rpartition("=") for option in options]
    both = {topic: keep for name, _, keep in parts if not name for topic in PRUNABLE_TOPICS}
    return both | {name: keep for name, _, keep in parts if name}


class Upkeep:
    """Does each chore when it is due. One that fails is reported and tried again, and following goes on."""

    def __init__(
        self,
        home: Home,
        metrics: Metrics,
        keep: Mapping[str, str],
        archive: PathLike | None,
        shared_folder: PathLike | None,
    ) -> None:
        if archive is not None and not keep:
            raise InvalidInput("--archive needs --keep")
        self._home, self._metrics, self._shared_folder = home, metrics, shared_folder
        # Topics with one duration are pruned together, which writes the base once.
        self._requests = [
            PruneRequest(tuple(t for t in keep if keep[t] == each), keep=each, archive=archive)
            for each in dict.fromkeys(keep.values())
        ]
        self._tried: dict[PruneRequest, tuple[float, int]] = {}
        self._shared_at = -math.inf
        self._problems: dict[object, str] = {}

    def run(self, log: Log, manifest: Manifest) -> None:
        """Do what is due, after a pass that committed this manifest."""
        for request in self._requests:
            if self._is_due(request, manifest):
                self._prune(log, request)
        if self._shared_folder is not None and time.monotonic() - self._shared_at >= _SHARE_SECONDS:
            self._share(self._shared_folder)

    def _is_due(self, request: PruneRequest, manifest: Manifest) -> bool:
        """By time, or by growth where recorded time runs faster, as while it catches up."""
        tried_at, had = self._tried.get(request, (-math.inf, 0))
        seconds = min(
            read_duration(request.keep or "") / SECOND * _SHARE_OF_WINDOW, _PRUNE_SECONDS_MAX
        )
        grown = _stored(request, manifest) - had
        return time.monotonic() - tried_at >= seconds or grown >= max(
            _GROWTH_MIN, had * _SHARE_OF_WINDOW
        )

    def _prune(self, log: Log, request: PruneRequest) -> None:
        try:
            # A reader in a container holds no lock that can be seen, and needs the grace period.
            pruned = prune(self._home, log, request, before_deleting=_announce, frees_at_once=False)
        except (InvalidInput, StoreError) as error:
            self._report(request, str(error))
        else:
            self._metrics.pruned.inc(pruned.events)
            self._report(
                request, pruned.held_back and f"pruning stops short, as {pruned.held_back}"
            )
        self._tried[request] = time.monotonic(), _stored(request, self._home.last_intact())

    def _share(self, folder: PathLike) -> None:
        try:
            share_base(self._home, folder)
        except (InvalidInput, StoreError) as error:
            self._report(folder, f"the base was not shared: {error}")
        else:
            self._report(folder, None)
        self._shared_at = time.monotonic()

    def _report(self, chore: object, problem: str | None) -> None:
        if not problem:
            self._problems.pop(chore, None)
        elif chore not in self._problems:
            logger.warning("%s", problem)
            self._problems[chore] = problem
        self._metrics.upkeep_stalled.set(len(self._problems))


def _stored(request: PruneRequest, manifest: Manifest) -> int:
    tables = (manifest.parts.get(events_table(topic), ()) for topic in request.topics)
    return sum(part.rows for parts in tables for part in parts)


def _announce(plan: Pruned) -> None:
    if plan.checkpoints:
        logger.warning(
            "pruning up to clock:%d, so these checkpoints can no longer be verified: %s",
            plan.clock,
            ", ".join(plan.checkpoints),
        )
