"""Imports the alarm log of a rack's power controller. The format is made up:

2026-03-12 03:14:07 pdu-a ALARM overcurrent: 34 A on a 32 A breaker
2026-03-12 03:20:41 pdu-a CLEAR overcurrent
"""

from collections.abc import Iterator
from typing import Any

from fabriclog.extending import ImportOption, Row, line_format

# The group `time` places the line's events. --tz gives its zone.
LINE = (
    r"(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?P<device>\S+) "
    r"(?P<state>ALARM|CLEAR) (?P<alarm>\w+)(: (?P<detail>.*))?"
)

# This is `fabriclog import --rack r12`, and `fabriclog.import_files(..., rack="r12")`.
RACK = ImportOption("rack", "rack-log: the rack that the log is from.", default="rack")


def events(line: Row) -> Iterator[dict[str, Any]]:
    resource = f"{line.file.options.rack}/{line.text('device')}"
    fault = f"{resource}:{line.text('alarm')}"
    if line.text("state") == "CLEAR":
        yield {"type": "fault.cleared", "fault": fault}
    else:
        yield {
            "type": "fault.raised",
            "fault": fault,
            "resource": resource,
            "kind": line.text("alarm"),
            "severity": "fatal",
            "message": line.text("detail") if line.has("detail") else None,
        }


FORMAT = line_format("rack-log", LINE, events, options=[RACK])
