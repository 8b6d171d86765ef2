"""The formats that can be imported. A file goes to the first one that recognises it."""

from typing import Any

from fabriclog.producers.importers import (
    alibaba,
    hardware,
    infinitehbd,
    mooncake,
    schedulers,
    shiviz,
    telemetry,
)
from fabriclog.producers.importers.model import Format
from fabriclog.schemas.errors import InvalidInput

_IN_ORDER: tuple[Format[Any], ...] = (
    alibaba.FORMAT,
    infinitehbd.FORMAT,
    mooncake.FORMAT,
    *schedulers.FORMATS,
    *telemetry.FORMATS,
    *hardware.FORMATS,
    shiviz.FORMAT,
)
FORMATS = {one.name: one for one in _IN_ORDER}


def format_named(name: str) -> Format[Any]:
    if name.lower() not in FORMATS:
        raise InvalidInput(f"{name!r} is not a format; there are {', '.join(FORMATS)}")
    return FORMATS[name.lower()]
