"""A producer for a program that only writes. It loads DuckDB only to look up a bare event id."""

from typing import Any

from fabriclog.location import PathLike, locate
from fabriclog.log.opening import open_log
from fabriclog.producers.producer import Producer


def producer(
    source: str, *, home: PathLike | None = None, log: str | None = None, **options: Any
) -> Producer:
    """Start a new epoch of `source`. The options are those of `Producer`."""
    where = locate(home, log)

    def clock_of(ids: list[str]) -> dict[str, int]:
        from fabriclog.recorder import Recorder

        with Recorder(where) as recorder:
            return recorder.clocks_of(ids)

    return Producer(
        lambda: open_log(where.home, where.log_url, create=True),
        source,
        **{"clock_of": clock_of, **options},
    )
