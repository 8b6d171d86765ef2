"""The answers of a Prometheus server to a query: `/api/v1/query_range`, and `/api/v1/query`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import HOST
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.parsers.row_times import unit_by_size
from fabriclog.producers.importers.parsers.rows import is_json, json_objects
from fabriclog.producers.importers.prometheus import scrapes
from fabriclog.producers.importers.prometheus.exposition import (
    Scrape,
    Series,
    is_kept,
    timed_scrapes,
)
from fabriclog.schemas.errors import InvalidInput

_MARKS = re.compile(r'"resultType"\s*:|"errorType"\s*:|"metric"\s*:\s*\{[^{}]*"__name__"')


def recognises(head: list[str]) -> bool:
    return is_json(head) and bool(_MARKS.search("".join(head)[: 1 << 16]))


def parse(file: Input) -> Iterator[Scrape]:
    by_time: defaultdict[int, list[Series]] = defaultdict(list)
    samples = 0
    for line, document in json_objects(file):
        for result in _results(Fields(file, line, document)):
            metric = result["metric"]
            labels = {key.lower(): text for key in metric.values if (text := metric.text(key))}
            name = labels.pop("__name__", "").lower()
            for time, value in _points(result):
                samples += 1
                if not name:
                    file.leave_unused("samples of series that have no name")
                    file.warn(
                        "a series has no name: query series as they are, with no function", line
                    )
                elif is_kept(file, series := Series(name, labels, value, line)):
                    by_time[time].append(series)
    file.read = samples
    if not samples:
        file.warn("the query found no series: check its names and its times")
    return timed_scrapes(by_time)


def _results(top: Fields) -> Iterator[Fields]:
    """The series of a whole answer, or the one that promtool or jq took out of it."""
    if top.text("status") == "error":
        raise InvalidInput(f"{top.where}: the query failed: {top.text('error')}")
    if warnings := top.values.get("warnings"):
        top.file.warn(f"the server warned: {str(warnings)[:200]}", top.line)
    if "metric" in top.values:
        return iter([top])
    data = top["data"] or top
    if data.text("resultType") not in ("matrix", "vector"):
        raise data.error(
            "resultType", "must be matrix or vector, as for a query that selects series"
        )
    return data.each("result")


def _points(result: Fields) -> Iterator[tuple[int, float]]:
    given: Any = result.values.get("values", [result.values.get("value")])
    try:
        for stamp, value in given:
            if not 0 <= (time := round(Decimal(stamp) * unit_by_size(Decimal(stamp)))) < TIME_LIMIT:
                raise ValueError
            yield time, float(value)
    except (TypeError, ValueError, ArithmeticError):
        raise result.error("values", "must be pairs of a time since 1970 and a number") from None


FORMAT = Format(
    "prometheus-query",
    recognises,
    parse,
    scrapes.relate,
    options=(HOST,),
    goes_with=scrapes.FORMAT.name,
)
