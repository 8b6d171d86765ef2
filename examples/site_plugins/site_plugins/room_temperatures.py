"""Imports a table of the temperatures in front of each rack. The format is made up:

measured,rack,inlet_c
2026-03-12 03:14:00,r12,24.5
"""

from collections.abc import Iterator
from typing import Any

from fabriclog.extending import Row, table_format


def events(row: Row) -> Iterator[dict[str, Any]]:
    yield {
        "type": "metric.sampled",
        "resource": row.text("rack"),
        "name": "inlet_c",
        "value": row.number("inlet_c"),
    }


FORMAT = table_format("room-temperatures", ["measured", "rack", "inlet_c"], events, time="measured")
