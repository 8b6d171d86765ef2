"""Runs a collector, which follows a live source into a log, and names the built-in ones."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabriclog.log.open_log import open_log
from fabriclog.operations.find_spools import collectors_dir
from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.producers.collectors.kernel import Kernel
from fabriclog.producers.collectors.kubernetes import Kubernetes
from fabriclog.producers.collectors.prometheus import Prometheus
from fabriclog.producers.collectors.session import Collector, Recording
from fabriclog.producers.collectors.settings import checked_flag, positive_seconds
from fabriclog.producers.collectors.slurm import Slurm
from fabriclog.producers.importers.format import PastEvents
from fabriclog.schemas.errors import InvalidEvent

if TYPE_CHECKING:
    from fabriclog.producers.collectors.kv_events.collector import KvEvents

__all__ = [
    "CollectReport",
    "Collector",
    "Kernel",
    "Kubernetes",
    "KvEvents",
    "Prometheus",
    "Slurm",
    "collect",
]


@dataclass(frozen=True)
class CollectReport:
    """What a run of a collector did.

    `added` counts events. The others count the source's records, such as batches or lines.
    `delivered` is False if the log was unavailable at the end. The next run then sends the rest.
    """

    read: int
    added: int
    already_had: int
    not_understood: int
    missed: int
    delivered: bool


def collect(
    collector: Collector,
    *,
    home: PathLike | None = None,
    log: str | None = None,
    state_dir: PathLike | None = None,
    source: str | None = None,
    once: bool = False,
    duration: float | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> CollectReport:
    """Run a collector until `should_stop()`, or for `duration` seconds.

    `once` records what is there now, and stops. A malformed event raises `InvalidEvent`, and
    nothing that was added since the last commit is recorded.
    """
    where = locate(home, log)
    if state_dir is None:
        # A failure shows as that of the state folder, just below.
        with suppress(OSError):
            where.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    recording = Recording(
        lambda: open_log(where.home, where.log_url, create=True),
        checked_flag("--source", "source", source or collector.source),
        Path(state_dir or collectors_dir(where)) / collector.kind,
        once=once,
        duration=None if duration is None else positive_seconds("--duration", duration),
        should_stop=should_stop or (lambda: False),
        read_past=partial(_read_past, where),
    )
    try:
        recording.resume()
        collector.follow(recording)
        recording.commit()
    except InvalidEvent as error:
        place = filter(None, [f"an event of the collector {collector.kind!r}", error.where])
        raise error.at(", ".join(place)) from error
    finally:
        delivered = recording.close()
    return CollectReport(**asdict(recording.counts), delivered=delivered)


def _read_past(where: Location, topics: Collection[str]) -> AbstractContextManager[PastEvents]:
    # Imported here, as a collector with no history to place needs no DuckDB.
    from fabriclog.operations.past_events import read_past

    return read_past(where, topics)


def __getattr__(name: str) -> Any:
    """Load `KvEvents` on first use, as no other collector needs ZeroMQ."""
    if name != "KvEvents":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fabriclog.producers.collectors.kv_events.collector import KvEvents

    return KvEvents
