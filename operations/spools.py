"""Tells of the spools that wait in a home: as a list, and as doubts about an answer."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log
from fabriclog.operations.find_spools import Backlog, find_backlogs, judge
from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.producers.live.destination import Destination, Match, match_locations
from fabriclog.replay.cuts.doubt import Doubt
from fabriclog.replay.phrases import count, distinct, size, some
from fabriclog.schemas.errors import HomeNotFound, InvalidInput, LogError, StoreError
from fabriclog.schemas.model import TOPICS

logger = logging.getLogger("fabriclog")

# Every answer reads the spools, to say which topics they leave whole. Larger ones are only weighed.
_READ_BYTES_MAX = 4 << 20


@dataclass(frozen=True)
class WaitingSpool:
    """Events on disk that a log may lack, or an epoch's last event that is yet to be written."""

    name: str
    """The source, and the number of the epoch that holds it."""

    source: str
    events: int
    bytes: int
    damaged_files: int
    log: str | None
    """Where its log was, if that is on record."""

    for_log: str
    """`this` if it is for the log that was asked about, `other` if it is not, or `unknown`."""

    held: bool
    """True while a running producer has it, or a call of `send_spools`."""

    folder: str
    advice: str
    """How it gets to its log, in a sentence."""


def list_spools(
    home: PathLike | None = None, log: str | None = None, *, state_dirs: Iterable[PathLike] = ()
) -> list[WaitingSpool]:
    """The spools that wait in a home, and in any `state_dir` of producers or collectors."""
    where, folders = locate(home, log), checked_state_dirs(state_dirs)
    with translating_disk_errors():
        if not (backlogs := backlogs_of(where, folders)):
            return []
        destination = Destination.named(where.home, where.log_url)
        matches = judge(backlogs, destination, None)
        if where.log_url or (where.home / LOG_FILE).exists():
            try:
                with closing(open_log(where.home, where.log_url)) as opened:
                    destination = destination.reached_as(opened.identity())
                    matches = judge(backlogs, destination, opened)
            except LogError as error:
                logger.warning("spools are judged by their log's address alone: %s", error)
        return [
            describe(backlog, match, destination, folders)
            for backlog, match in zip(backlogs, matches, strict=True)
        ]


def spool_doubts(where: Location, log: Log | None) -> list[Doubt]:
    """What the home's spools have that the log may lack. `log` is None if it is out of reach."""
    try:
        if not (backlogs := find_backlogs(where, with_owed=False)):
            return []
        destination = Destination.named(where.home, where.log_url)
        if log is not None:
            with suppress(LogError):
                destination = destination.reached_as(log.identity())
        matches = judge(backlogs, destination, None)
        return [
            _doubt(
                [each for each, its in zip(backlogs, matches, strict=True) if its is match], match
            )
            for match in Match
            if match in matches
        ]
    except (OSError, StoreError) as error:
        return [Doubt(f"cannot tell whether events wait in this home's spools: {error}")]


def checked_state_dirs(state_dirs: Iterable[PathLike]) -> list[Path]:
    folders = [Path(each).expanduser().absolute() for each in state_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise InvalidInput(f"there is no state folder {folder}")
    return folders


def backlogs_of(where: Location, state_dirs: list[Path]) -> list[Backlog]:
    """The backlogs by source. A home that is not there is an error, lest a typo read as "none"."""
    if not state_dirs and not where.home.is_dir():
        raise HomeNotFound(
            f"there is no fabriclog home at {where.home}. Name one with --home or FABRICLOG_HOME, "
            "or a producer's own folder with --state-dir"
        )
    return sorted(find_backlogs(where, state_dirs), key=lambda each: (each.source, each.epoch))


def name_of(backlog: Backlog) -> str:
    return f"{backlog.source}/{backlog.epoch}"


def describe(
    backlog: Backlog,
    match: Match,
    destination: Destination,
    state_dirs: list[Path],
    *,
    is_held: bool = False,
) -> WaitingSpool:
    tie = (backlog.folder and backlog.folder.destination()) or Destination()
    is_held = is_held or backlog.is_held
    send = shlex.join(
        ["fabriclog", "spools", "send", name_of(backlog)]
        + [word for folder in state_dirs for word in ("--state-dir", str(folder))]
    )
    if is_held:
        advice = "a running producer or sender has it, and sends it when it can reach its log"
    elif match is Match.THIS:
        advice = f"`{send}` sends it"
    elif tie.location and match_locations(tie.location, destination.location) is Match.THIS:
        advice = f"the log there was made anew since. To put it in the new one: `{send} --force`"
    elif tie.location and tie.location.startswith("kafka://"):
        advice = (
            f"to send it to its log: `{send} --log {shlex.quote(tie.location)}`. "
            f"To put it in this one: `{send} --force`"
        )
    else:
        advice = f"name its log with --log or --home, or put it in this one: `{send} --force`"
    return WaitingSpool(
        name_of(backlog),
        backlog.source,
        backlog.contents.events,
        backlog.size_bytes,
        backlog.contents.damaged_files,
        tie.location,
        match.value,
        is_held,
        str(backlog.folder.path if backlog.folder else backlog.state_dir),
        advice,
    )


@contextmanager
def translating_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use the spools: {error}") from error


def _doubt(backlogs: list[Backlog], match: Match) -> Doubt:
    total = sum(backlog.size_bytes for backlog in backlogs)
    what, topics = size(total), tuple(TOPICS)
    if total <= _READ_BYTES_MAX:
        contents = [backlog.contents for backlog in backlogs]
        if not any(each.damaged_files for each in contents):
            what = count(sum(each.events for each in contents), "event")
            topics = tuple(name for name in TOPICS if any(name in each.topics for each in contents))
    sources = some(sorted(distinct(backlog.source for backlog in backlogs)))
    log = {Match.THIS: "the log", Match.OTHER: "another log", Match.UNKNOWN: "an unknown log"}[
        match
    ]
    note = f"this home's spools hold {what} of {sources} for {log} (see `fabriclog spools`)"
    return Doubt(note, None if match is Match.OTHER else topics)
