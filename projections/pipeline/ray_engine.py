"""Runs the projector's reading and folding as tasks on a Ray cluster.

A task only adds files under names of its own, and those count once the driver commits a manifest
that lists them. So Ray may repeat any task, and what a killed one leaves is swept later.
"""

import logging
import math
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from importlib.metadata import version
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import ray

from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log, Offsets
from fabriclog.projections.folds.engine import Engine, Shard, refold_alone
from fabriclog.projections.folds.shard import FOLDS, Refolded
from fabriclog.projections.intake.log_reader import Chunk, read_chunks
from fabriclog.projections.pipeline.projector import CannotProject
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.parts import numbered, write_part
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.errors import FabriclogError, InvalidInput, StoreError

_TASK_RECORDS_MIN = 10_000
_TASK_RECORDS_MAX = 250_000
_TASKS_PER_CORE = 2
_CONNECT_SECONDS = 5


class RayEngine(Engine):
    """An engine that reads and folds on a Ray cluster.

    It joins a cluster and never starts one. Without `log_url` the driver reads the log.
    """

    topics = FOLDS
    shares_memory = False

    def __init__(self, home: Home, log_url: str | None, address: str | None = None) -> None:
        super().__init__()
        self._home, self._log_url = home, log_url
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect(address or os.environ.get("RAY_ADDRESS") or "auto")

    def width(self) -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 1)))

    def read(self, log: Log, start: Offsets, end: Offsets, store: Store) -> Iterator[Chunk]:
        total = _records_between(start, end)
        if self._log_url is None or total < _TASK_RECORDS_MIN:
            yield from super().read(log, start, end, store)
            return
        at_once = _TASKS_PER_CORE * self.width()
        size = min(max(total // at_once, _TASK_RECORDS_MIN), _TASK_RECORDS_MAX)
        slices = list(pairwise(_marks(start, end, math.ceil(total / size))))
        for first in range(0, len(slices), at_once):
            calls, row = [], store.next_row
            for low, high in slices[first : first + at_once]:
                calls.append((self._home.path, self._log_url, low, high, row))
                row += _records_between(low, high)
            wave = Chunk()
            for chunk in self._run(read_slice, calls):
                wave.extend(chunk)
            yield wave

    def fold(self, shards: Sequence[Shard]) -> Iterator[Refolded]:
        return chain.from_iterable(self._run(fold_shard, [(shard,) for shard in shards]))

    def close(self) -> None:
        super().close()
        if self._owns_connection:
            ray.shutdown()

    def _run(self, function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Iterator[Any]:
        task = ray.remote(_on_worker).options(name=function.__name__, scheduling_strategy="SPREAD")
        setup = (_versions(), self._home.data)
        return _results([task.remote(*setup, function, arguments) for arguments in calls])


def read_slice(home: Path, url: str | None, start: Offsets, end: Offsets, first_row: int) -> Chunk:
    """Write the events between two marks as files of the store, under row ids from `first_row`."""
    written, folder = Chunk(), Home(home).data
    with closing(open_log(home, url)) as log:
        for chunk in read_chunks(log, start, end):
            for topic, table in chunk.tables().items():
                if table.num_rows:
                    name = events_table(topic)
                    rows = numbered(name, table, first_row)
                    chunk.written.append((topic, write_part(folder, name, rows, durable=True)))
                    first_row += table.num_rows
            chunk.events.clear()
            written.extend(chunk)
    return written


def fold_shard(shard: Shard) -> list[Refolded]:
    return list(refold_alone(shard))


def _on_worker(versions: str, folder: Path, function: Callable[..., Any], arguments: Any) -> Any:
    """Run a task, if this worker has the same versions and can see the home.

    Errors are returned, as Ray would bury the message of a raised one in a traceback.
    """
    node = f"the Ray node {socket.gethostname()}"
    # Shards are told apart by DuckDB's hash, which may change between its versions.
    if _versions() != versions:
        return InvalidInput(f"{node} has {_versions()}, and this machine has {versions}")
    if not folder.is_dir():
        return InvalidInput(f"{node} cannot see {folder}: put the home on a shared folder")
    try:
        return function(*arguments)
    except FabriclogError as error:
        return error
    except Exception as error:
        return StoreError(f"{function.__name__} failed on {node}: {error}")


def _results(references: list[Any]) -> Iterator[Any]:
    try:
        while references:
            if isinstance(result := ray.get(references.pop(0)), FabriclogError):
                raise result
            yield result
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise CannotProject(f"the Ray cluster could not finish a task: {cause}") from error
    finally:
        for reference in references if ray.is_initialized() else ():
            ray.cancel(reference)


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and "/" not in host):
        raise InvalidInput(f"a Ray address is HOST:PORT or auto, not {address!r}")
    try:
        if address != "auto":
            # Ray itself would keep trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise CannotProject(f"cannot join the Ray cluster at {address}: {error}") from error


def _versions() -> str:
    return " and ".join(f"{name} {version(name)}" for name in ("fabriclog", "duckdb"))


def _records_between(start: Offsets, end: Offsets) -> int:
    return sum(last - start.get(name, 0) for name, last in end.items())


def _marks(start: Offsets, end: Offsets, slices: int) -> Iterator[Offsets]:
    """The offsets at which to cut the log into slices.

    A slice takes a like share of every partition, so that few of its events come late.
    """
    for number in range(slices + 1):
        yield {
            name: start.get(name, 0) + (last - start.get(name, 0)) * number // slices
            for name, last in end.items()
        }
