"""What the parts of a run share: sizes, logs that are made once, a broker, and result rows."""

import os
import shutil
import statistics
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from measure import run_command, spread
from workload import VIEW_COLUMNS, Workload

import fabriclog
from support.kafka import Cluster
from support.release_code import Release

T = TypeVar("T")
Views = dict[str, Counter[tuple[Any, ...]]]

FABRICLOG = (sys.executable, "-m", "fabriclog")
NO_SLOWER = 0.9
"""The least share of the release's speed, for work that has no target of its own."""


class Row(NamedTuple):
    work: str
    measured: str
    compared: str = ""
    target: str = ""
    is_met: bool | None = None

    def __str__(self) -> str:
        verdict = {None: "", True: ": met", False: ": **missed**"}[self.is_met]
        return f"| {self.work} | {self.measured} | {self.compared} | {self.target}{verdict} |"


class Bench:
    def __init__(self, scratch: Path, runs: int, shrink: int) -> None:
        self.scratch, self.runs, self.shrink = scratch, runs, shrink
        self._homes: dict[Workload, Path] = {}
        self._urls: dict[Workload, str] = {}

    def workload(self, events: int, blocks_per_event: int = 1) -> Workload:
        return Workload(max(events // self.shrink, 1), blocks_per_event)

    def repeat(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(*arguments) for _ in range(self.runs)]

    def folder(self) -> Path:
        (folder := self.scratch / uuid.uuid4().hex[:8]).mkdir()
        return folder

    def home(self, workload: Workload) -> Path:
        """A home whose embedded log has the workload."""
        if workload not in self._homes:
            self._homes[workload] = self.folder()
            _append(workload, self._homes[workload], None)
        return self._homes[workload]

    def discard(self, workload: Workload) -> None:
        shutil.rmtree(self._homes.pop(workload))

    def url(self, workload: Workload) -> str:
        """A Kafka log that has the workload."""
        if workload not in self._urls:
            self._urls[workload] = self.new_url()
            _append(workload, self.scratch, self._urls[workload])
        return self._urls[workload]

    def new_url(self) -> str:
        # A peer with two threads or processes can share four partitions evenly.
        return f"{self.broker.new_url()}?partitions=4"

    @cached_property
    def broker(self) -> Cluster:
        return Cluster(self.scratch / "kafka").up("--fast")

    @cached_property
    def _release(self) -> Release:
        return Release(self.folder())

    @contextmanager
    def on_the_release(self) -> Iterator[None]:
        """Make the processes that start meanwhile run release 0.1, to compare with.

        What they run can use only the names that the release has, and needs a store of its own.
        """
        folder = str(self._release.folder)
        with (
            mock.patch.dict(os.environ, PYTHONPATH=folder),
            mock.patch.object(sys, "path", [folder, *sys.path]),
        ):
            yield

    def beside_the_release(
        self, function: Callable[[Path], T], home: Path, twin: Path
    ) -> tuple[list[T], list[T]]:
        """Our runs on a home and the release's on its twin, in turns, as the machine's speed drifts."""
        ours, theirs = [], []
        for _ in range(self.runs):
            ours.append(function(home))
            with self.on_the_release():
                theirs.append(function(twin))
        return ours, theirs

    def projected_twin(self, home: Path) -> Path:
        """A twin with the store that the release makes."""
        with self.on_the_release():
            run_command(*FABRICLOG, "project", "--no-analysis", "--home", twin := self.twin(home))
        return twin

    def twin(self, home: Path) -> Path:
        """A home with the same embedded log, and no store. Append to neither while both are used."""
        (twin := self.folder()).joinpath("log.sqlite").hardlink_to(home / "log.sqlite")
        return twin

    def close(self) -> None:
        if "broker" in vars(self):
            self.broker.down()


def rate(workload: Workload, seconds: Sequence[float]) -> str:
    rates = [workload.events / each / 1000 for each in seconds]
    blocks = statistics.median(rates) * workload.blocks / workload.events
    return f"{spread(rates, int(min(rates) < 100))}k events/s, {blocks:,.0f}k blocks/s"


def speed(workload: Workload, seconds: Sequence[float]) -> float:
    return workload.events / statistics.median(seconds)


def against(name: str, ours: Sequence[float], theirs: Sequence[float], target: float) -> tuple:
    """The last three cells of a row, from the seconds that both sides took for the same work."""
    ratio = statistics.median(theirs) / statistics.median(ours)
    return f"{name} {spread(theirs, 2)} s: ours is {ratio:.2f} x", f"{target} x", ratio >= target


def gigabytes(peaks: Iterable[int]) -> str:
    return f"{max(peaks) / 1e9:.2f} GB"


def views_at(home: Path, position: str = "head", log: str | None = None) -> Views:
    with fabriclog.open(home, log) as recorder, recorder.at(position) as state:
        return {
            view: Counter(state.snapshot.rows(f"SELECT {columns} FROM {view}"))
            for view, columns in VIEW_COLUMNS.items()
        }


def require_same(ours: Views, theirs: Mapping[str, Iterable[Sequence[Any]]], peer: str) -> None:
    for view, rows in ours.items():
        if Counter(map(tuple, theirs.get(view, ()))) != rows:
            sys.exit(f"{view} differs from the state of {peer}")


def _append(workload: Workload, home: Path, url: str | None) -> None:
    with fabriclog.open(home, url, create=True) as recorder:
        workload.append_to(recorder.log)
