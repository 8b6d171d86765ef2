"""Which home and which log a call means."""

import os
from dataclasses import dataclass
from pathlib import Path

from fabriclog.schemas.errors import InvalidInput

PathLike = str | os.PathLike[str]

DEFAULT_HOME = ".fabriclog"


@dataclass(frozen=True)
class Location:
    """A home folder, and the URL of its log if that is on Kafka."""

    home: Path
    log_url: str | None


def locate(home: PathLike | None, log: str | None) -> Location:
    """Work out the home and the log that a call means.

    What is not given comes from FABRICLOG_HOME and FABRICLOG_LOG.
    """
    path = Path(home or os.environ.get("FABRICLOG_HOME") or DEFAULT_HOME).expanduser().absolute()
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises where it may not look.
        raise InvalidInput(f"{path} is a file; a home is the folder that holds log.sqlite")
    return Location(path, log or os.environ.get("FABRICLOG_LOG") or None)
