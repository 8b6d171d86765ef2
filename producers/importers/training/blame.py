"""One thing that went wrong in a job, and whose fault it is."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from fabriclog.producers.importers.training.output_reader import Line
from fabriclog.schemas.job_accounts import Basis

_RANGES_SHOWN = 8


class Blame(NamedTuple):
    """It becomes a fault: of a rank, or else of the job. `code` is one of `FAULT_KINDS`."""

    code: str
    basis: Basis
    message: str
    rank: int | None = None
    time: int | None = None
    line: Line | None = None
    host: str | None = None


def ranks_text(ranks: Iterable[int]) -> str:
    """Ranks inside a sentence: rank 3, or ranks 0-2, 5."""
    ordered = sorted(ranks)
    runs = [
        [rank for _, rank in run]
        for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    shown = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_RANGES_SHOWN])
    more = sum(map(len, runs[_RANGES_SHOWN:]))
    rest = f" and {more:,} more" if more else ""
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(shown)}{rest}"
