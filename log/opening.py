"""Chooses the log that a home and an optional URL stand for."""

from pathlib import Path

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.log.protocol import Log
from fabriclog.schemas.errors import InvalidInput


def open_log(home: Path, url: str | None = None, *, create: bool = False) -> Log:
    """The home's embedded log, or the log at `url`. Only a writer should pass `create`."""
    if url is not None:
        raise InvalidInput(f"{url!r} is not a log that this release knows")
    return EmbeddedLog(home, create=create)
