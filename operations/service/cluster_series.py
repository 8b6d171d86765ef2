"""The cluster's own Prometheus series, which a thread works out beside the projector.

They take seconds on a large log. So neither a pass nor a scrape waits for them, and the thread rests
long enough to use about a tenth of its time.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fabriclog.projections.store.home import Home
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.coverage import LogStatus
from fabriclog.replay.health import Health, health
from fabriclog.replay.postmortem.answers import Verdict

logger = logging.getLogger("fabriclog")

SERIES_MAX = 500
"""How many series of one metric have a name. The rest are summed under `OTHER`."""
OTHER = "(other)"

_LABEL_LENGTH_MAX = 128
_REST_SECONDS_MIN, _REST_PER_SECOND_OF_WORK = 1.0, 9
# These have few values, and alerts select on them, so they are kept in the sums of the rest.
_CLOSED_LABELS = ("severity", "action", "verdict")


class ClusterSeries(Collector):
    """Gives the series of a home's newest generation that has been measured, and none before."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._generation = 0
        self._families: list[GaugeMetricFamily] = []
        self._current_at = 0.0
        self._problem: str | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._families
        about = "When the cluster's series were last known to be those of the store."
        yield _gauge("cluster_measured_timestamp_seconds", about, self._current_at)

    def measure(self) -> None:
        """Bring the series up to date, if the store has changed."""
        began = time.time()
        with closing(self._home.newest()) as generation:
            if generation.manifest.generation != self._generation:
                with Context(generation.reopen(), "head", LogStatus()) as context:
                    self._families = list(families_of(health(context)))
                self._generation = generation.manifest.generation
        self._current_at = began

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Keep measuring on another thread, for the length of a block."""
        is_over = threading.Event()
        thread = threading.Thread(target=self._repeat, args=(is_over,), name="fabriclog-series")
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _repeat(self, is_over: threading.Event) -> None:
        rest = 0.0
        while not is_over.wait(rest):
            began = time.monotonic()
            try:
                self.measure()
                self._problem = None
            except Exception as error:
                # Recording must go on. The timestamp falls behind, which an alert watches.
                if self._problem != str(error):
                    logger.warning("the cluster's series are not up to date: %s", error)
                self._problem = str(error)
            rest = max(_REST_SECONDS_MIN, _REST_PER_SECOND_OF_WORK * (time.monotonic() - began))


def families_of(now: Health) -> Iterator[GaugeMetricFamily]:
    yield _labelled(
        "open_faults", "Open faults.", ("host", "kind", "severity"), now.open_faults.items()
    )
    yield _labelled(
        "hosts_needing_action",
        "Hosts to drain, repair or watch.",
        ("host", "action"),
        (((each.host, each.action), 1) for each in now.hosts),
    )
    yield _by_verdict("incidents", "Incidents on record.", now.incidents)
    yield _by_verdict("open_incidents", "Incidents that are not mended.", now.open_incidents)
    if now.gpus is not None:
        yield _gauge("gpus", "GPUs that are declared.", now.gpus)
        yield _gauge("gpus_faulted", "Those that have failed or are cut off.", now.gpus_faulted)
    yield _gauge("gpus_held", "GPUs that allocations hold.", now.gpus_held)
    sizes = (((each.pool,), each.bytes) for each in now.pools)
    yield _labelled("pool_bytes", "A pool's size.", ("pool",), sizes)
    held = (((each.pool,), each.bytes_held) for each in now.pools)
    yield _labelled("pool_held_bytes", "What allocations hold of a pool.", ("pool",), held)
    silent = (((source,), 1) for source in now.silent_sources)
    yield _labelled(
        "silent_sources", "Sources that stopped, and never closed.", ("source",), silent
    )
    yield _labelled(
        "blind_sources",
        "Collectors that cannot see a stream.",
        ("source", "stream"),
        ((names, 1) for names in now.blind_streams),
    )


def _gauge(name: str, about: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"fabriclog_{name}", about, value)


def _by_verdict(name: str, about: str, counts: Mapping[Verdict, int]) -> GaugeMetricFamily:
    """Every verdict has a series from the start, or its first incident would show no rise."""
    samples = (((verdict,), counts.get(verdict, 0)) for verdict in get_args(Verdict))
    return _labelled(name, about, ("verdict",), samples)


def _labelled(
    name: str, about: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], int]]
) -> GaugeMetricFamily:
    """A metric with a bounded number of series. The first samples keep their names."""
    sums = Counter[tuple[str, ...]]()
    for names, value in samples:
        key = tuple(each[:_LABEL_LENGTH_MAX] for each in names)
        if key not in sums and len(sums) >= SERIES_MAX:
            pairs = zip(labels, key, strict=True)
            key = tuple(each if label in _CLOSED_LABELS else OTHER for label, each in pairs)
        sums[key] += value
    family = GaugeMetricFamily(f"fabriclog_{name}", about, labels=labels)
    for key, value in sums.items():
        family.add_metric(key, value)
    return family
