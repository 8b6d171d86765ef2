"""Prometheus' text format, and the series of dcgm-exporter and node_exporter that are kept."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Input

DCGM, INFINIBAND = "DCGM_", "node_infiniband_"

_LABEL = r'\s*([a-zA-Z_][\w.]*)\s*=\s*"((?:[^"\\]|\\.)*+)"\s*'
_LABELS = re.compile(_LABEL)
_SERIES = re.compile(
    rf"(?P<name>[a-zA-Z_:][\w:]*+)(?:\s*\{{(?P<labels>(?:{_LABEL},?)*+)\s*\}}\s*|\s+)"
    r"(?P<value>[-+]?(?:[0-9.]++(?:e[-+]?[0-9]+)?|inf|nan))(?:\s+(?P<time>[0-9.]{1,24}))?"
    r"(?:\s+#.*)?",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\(.)")
# What DCGM gives for a field that it could not read, as 32-bit, floating and 64-bit numbers.
_DCGM_BLANKS = frozenset((*(base + n for base in (0x7FFFFFF0, 2**47) for n in range(4)), 2**63))
# OpenMetrics counts seconds where Prometheus counts milliseconds. The two meet in 1973.
_SECONDS_BELOW = 1e11


class Series(NamedTuple):
    """One line of a scrape."""

    name: str
    labels: dict[str, str]
    value: float
    line: int


class Scrape(NamedTuple):
    """The series of one moment.

    `time` is None where the lines carry none, as with both exporters.
    """

    time: int | None
    series: list[Series]


def is_wanted(line: str) -> bool:
    return line[: len(INFINIBAND)].lower().startswith((DCGM.lower(), INFINIBAND))


def recognises(head: list[str]) -> bool:
    """Whether the lines are mostly metrics, of one of the two exporters.

    node_exporter's InfiniBand series come late, so its first lines also count.
    """
    lines = [line.strip() for line in head]
    samples = [line for line in lines if _SERIES.fullmatch(line)]
    others = sum(bool(line) and not line.startswith("#") for line in lines) - len(samples)
    is_exporter = any(is_wanted(line) or line.startswith(("go_", "node_")) for line in samples)
    return is_exporter and others <= max(8, len(samples) // 4)


def read_scrapes(file: Input) -> Iterator[Scrape]:
    """The scrapes in a file.

    A series that comes again starts the next scrape. Lines with times are grouped by those.
    """
    untimed: dict[tuple[str, ...], Series] = {}
    timed: dict[int, list[Series]] = {}
    for number, raw in enumerate(file.lines, 1):
        line = raw.strip().rstrip("\0")
        if not line or line.startswith("#"):
            continue
        match = _SERIES.fullmatch(line)
        try:
            value, time = _numbers(match)
        except ValueError:
            if file.read or is_wanted(line):
                file.pass_over(number, "a line that is no metric was left out", raw)
            continue
        file.read += 1
        if match is None or not is_wanted(line) or not math.isfinite(value):
            continue
        name = match["name"].lower()
        if name.startswith(DCGM.lower()) and value in _DCGM_BLANKS:
            continue
        series = Series(name, _labels(match["labels"] or ""), value, number)
        if time is not None:
            timed.setdefault(time, []).append(series)
            continue
        if (key := (name, match["labels"])) in untimed:
            yield Scrape(None, list(untimed.values()))
            untimed = {}
        untimed[key] = series
    if untimed:
        yield Scrape(None, list(untimed.values()))
    yield from (Scrape(time, timed[time]) for time in sorted(timed))


def _numbers(match: re.Match[str] | None) -> tuple[float, int | None]:
    if match is None:
        raise ValueError
    if match["time"] is None:
        return float(match["value"]), None
    given = float(match["time"])
    time = round(given * (1e6 if given < _SECONDS_BELOW else 1e3))
    if time >= TIME_LIMIT:
        raise ValueError
    return float(match["value"]), time


def _labels(text: str) -> dict[str, str]:
    """The labels that have a value.

    Names are in lower case, as `UUID` and `Hostname` changed theirs between releases.
    """
    return {
        name.lower(): _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], value)
        for name, value in _LABELS.findall(text)
        if value
    }
