"""A producer for a program that only writes. It loads DuckDB only to look up a bare event id."""

import logging
import os
from pathlib import Path
from typing import Any

from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.producers.live.epoch_folder import HOME_STATE_DIR
from fabriclog.producers.live.log_link import LogOpener
from fabriclog.producers.live.producer import Producer

logger = logging.getLogger("fabriclog.producer")


def producer(
    source: str, *, home: PathLike | None = None, log: str | None = None, **options: Any
) -> Producer:
    """Start a new epoch of `source`. The options are those of `Producer`.

    On Kafka, `state_dir` defaults to a folder in the home, so that an outage loses nothing.
    """
    where = locate(home, log)

    def clock_of(ids: list[str]) -> dict[str, int]:
        from fabriclog.operations.recorder import Recorder

        with Recorder(where) as recorder:
            return recorder.clocks_of(ids)

    if where.log_url and "state_dir" not in options:
        options["state_dir"] = _default_state_dir(where)
    return Producer(
        LogOpener(where.home, where.log_url), source, **{"clock_of": clock_of, **options}
    )


def _default_state_dir(where: Location) -> Path | None:
    """Nobody asked for this folder, so being unable to write there must not stop the host."""
    folder = where.home / HOME_STATE_DIR
    try:
        where.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
        reason = "it is not writable"
    except OSError as error:
        reason = str(error.strerror)
    logger.warning("nothing will be spooled to %s (%s): pass a state_dir", folder, reason)
    return None
