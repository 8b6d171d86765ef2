"""Prometheus' text format, and the series of dcgm-exporter and node_exporter that are kept."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.prometheus.labels import places_of, uuid_of
from fabriclog.producers.importers.prometheus.series import (
    DCGM,
    HOST_NAME,
    INFINIBAND,
    error_counter,
    is_recorded,
    is_xid,
    short_name,
    would_have_xids,
)

_LABEL = r'\s*([a-zA-Z_][\w.]*)\s*=\s*"((?:[^"\\]|\\.)*+)"\s*'
_LABELS = re.compile(_LABEL)
_SERIES = re.compile(
    rf"(?P<name>[a-zA-Z_:][\w:]*+)(?:\s*\{{(?P<labels>(?:{_LABEL},?)*+)\s*\}}\s*|\s+)"
    r"(?P<value>[-+]?(?:[0-9.]++(?:e[-+]?[0-9]+)?|inf|nan))(?:\s+(?P<time>[0-9.]{1,24}))?"
    r"(?:\s+#.*)?",
    re.IGNORECASE,
)
# Other exporters also count errors of HTTP requests and the like.
_OF_HARDWARE = re.compile(
    r"gpu|ecc|edac|nvlink|nvswitch|xgmi|pcie|rdma|infiniband|network|ethtool|mce"
)
_NAMES_WARNED_OF = 10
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
    has_xids: bool = True
    """Whether it would have the Xid series of a GPU that had one."""


def is_wanted(line: str) -> bool:
    return line[: len(INFINIBAND)].lower().startswith((DCGM, INFINIBAND))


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
        if match is None:
            continue
        name = match["name"].lower()
        labels = _labels(match["labels"] or "") if is_wanted(name) or name == HOST_NAME else {}
        if not is_kept(file, series := Series(name, labels, value, number)):
            continue
        if time is not None:
            timed.setdefault(time, []).append(series)
            continue
        if (key := (name, match["labels"])) in untimed:
            yield Scrape(None, list(untimed.values()))
            untimed = {}
        untimed[key] = series
    if untimed:
        yield Scrape(None, list(untimed.values()))
    yield from timed_scrapes(timed)


def timed_scrapes(by_time: dict[int, list[Series]]) -> Iterator[Scrape]:
    """The scrapes in samples that a server has stamped, and has chosen by some query."""
    has_xids = would_have_xids({one.name for series in by_time.values() for one in series})
    return (Scrape(time, by_time[time], has_xids) for time in sorted(by_time))


def is_kept(file: Input, series: Series) -> bool:
    """Whether a sample goes into its scrape. What gives no event is counted here, and warned of."""
    name, labels, value, line = series
    if not math.isfinite(value) or (name.startswith(DCGM) and value in _DCGM_BLANKS):
        file.leave_unused("samples with no value")
        # An Xid that could not be read is not the same as none.
        return is_xid(name) and bool(uuid_of(labels) or places_of(labels))
    if name == HOST_NAME:
        return True
    if name.startswith(DCGM):
        is_placed = bool(uuid_of(labels) or places_of(labels))
    else:
        is_placed = name.startswith(INFINIBAND) and {"device", "port"} <= labels.keys()
    if is_placed and is_recorded(name):
        return True
    if not is_wanted(name):
        file.leave_unused("samples of other exporters")
    elif is_recorded(name):
        file.leave_unused("samples whose labels name no GPU or port")
    else:
        file.leave_unused("samples of series that are not recorded")
    is_telling = is_recorded(name) if is_wanted(name) else _counts_hardware_errors(name)
    if is_telling and value and len(file.warnings) < _NAMES_WARNED_OF:
        why = "names no GPU or port" if is_wanted(name) else "counts errors"
        file.warn(f"the series {name[:100]} {why}, is above zero, and is not recorded", line)
    # Any series shows that its device is there.
    return is_placed


def _counts_hardware_errors(name: str) -> bool:
    is_unhealthy = (
        error_counter(short_name(name)) is not None or "xid" in name or "uncorrect" in name
    )
    # Sound hosts drop packets of protocols that they do not speak.
    return is_unhealthy and "_drop" not in name and bool(_OF_HARDWARE.search(name))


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
