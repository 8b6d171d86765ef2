"""Sends the spools of producers that have ended, as their successors would."""

from collections.abc import Iterable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.operations.find_spools import (
    Backlog,
    forget_batches,
    judge,
    tables_of,
    unsent_batches,
)
from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.operations.spools import (
    WaitingSpool,
    backlogs_of,
    checked_state_dirs,
    describe,
    name_of,
    translating_disk_errors,
)
from fabriclog.producers.clock.rounds import Rounds
from fabriclog.producers.live.destination import Destination, Match
from fabriclog.producers.live.epoch_folder import EpochFolder, write_reports
from fabriclog.producers.live.log_link import LogLink
from fabriclog.producers.live.spool import Spool
from fabriclog.schemas.errors import InvalidInput


@dataclass(frozen=True)
class SentSpools:
    """The spools that were sent, and those that still wait. The `advice` of each says why."""

    sent: tuple[WaitingSpool, ...]
    left: tuple[WaitingSpool, ...]


def send_spools(
    home: PathLike | None = None,
    log: str | None = None,
    *,
    names: Iterable[str] = (),
    state_dirs: Iterable[PathLike] = (),
    force: bool = False,
) -> SentSpools:
    """Send the spools that wait for a log, and write the last event of each of their epochs.

    `names` chooses some, by source or by `SOURCE/EPOCH`. With `force`, those are sent even if they
    are for another log or an unknown one. What a running producer holds is left to it.
    """
    where, folders = locate(home, log), checked_state_dirs(state_dirs)
    names = [names] if isinstance(names, str) else list(names)
    if force and not names:
        raise InvalidInput("--force needs the spools' names, which `fabriclog spools` lists")
    with translating_disk_errors():
        backlogs = _choose(backlogs_of(where, folders), names)
        destination = Destination.named(where.home, where.log_url)
        matches = judge(backlogs, destination, None)
        # Opening a log to write makes it, which must not follow from a mistyped URL or home.
        is_wanted = force or Match.THIS in matches
        may_exist = where.log_url or (where.home / LOG_FILE).exists()
        if not backlogs or not (is_wanted or may_exist):
            pairs = zip(backlogs, matches, strict=True)
            return SentSpools((), tuple(describe(*pair, destination, folders) for pair in pairs))
        return _send_all(where, backlogs, folders, create=is_wanted, force=force)


def _choose(backlogs: list[Backlog], names: list[str]) -> list[Backlog]:
    chosen = [] if names else backlogs
    for name in names:
        source, _, digits = name.rpartition("/")
        meant = [each for each in backlogs if name in (each.source, name_of(each))]
        shortened = [
            each
            for each in backlogs
            if each.source == source and str(each.epoch).startswith(digits)
        ]
        if not meant and len(shortened) != 1:
            cause = "names several spools" if shortened else "is no spool that waits"
            raise InvalidInput(f"{name!r} {cause}: `fabriclog spools` lists them")
        chosen += [each for each in meant or shortened if each not in chosen]
    return chosen


def _send_all(
    where: Location, backlogs: list[Backlog], state_dirs: list[Path], *, create: bool, force: bool
) -> SentSpools:
    sent, left = [], []
    log = open_log(where.home, where.log_url, create=create)
    with closing(LogLink(log, close_log=True)) as link:
        destination = Destination.named(where.home, where.log_url).reached_as(log.identity())
        for found, match in zip(backlogs, judge(backlogs, destination, log), strict=True):
            if not (force or match is Match.THIS):
                left.append(describe(found, match, destination, state_dirs))
                continue
            with found.folder.claim() if found.folder else nullcontext(True) as is_claimed:
                if not is_claimed:
                    left.append(describe(found, match, destination, state_dirs, is_held=True))
                elif backlog := _what_remains(found):
                    spool = describe(backlog, match, destination, state_dirs)
                    _send(backlog, link, destination)
                    sent.append(replace(spool, held=False, advice="it was sent"))
    return SentSpools(tuple(sent), tuple(left))


def _what_remains(found: Backlog) -> Backlog | None:
    """Look again, as another sender may have had it since it was found."""
    stored = unsent_batches(found.state_dir) if found.batches else []
    backlog = replace(found, batches=[batch for batch in found.batches if batch in stored])
    return backlog if backlog.batches or backlog.files() or backlog.owing_epochs() else None


def _send(backlog: Backlog, link: LogLink, destination: Destination) -> None:
    """Send a backlog from where it lies, which needs no room on a disk that it may have filled."""
    if backlog.folder is not None:
        _drain(Spool(backlog.folder.path), link)
    if backlog.batches:
        for batch in backlog.batches:
            link.append(tables_of(batch))
        forget_batches(backlog)
    if backlog.folder is not None:
        _close_epochs(backlog.folder, link)
        # From now on the source's next epoch follows it in this log.
        with suppress(OSError):
            backlog.folder.tie_to(destination)


def _close_epochs(folder: EpochFolder, link: LogLink) -> None:
    if (state := folder.read_state()).owed:
        rounds, save = Rounds(), partial(folder.write_state, state)
        rounds.hear(link.poll())
        write_reports(state.owed, rounds.current, lambda tables, *_: link.append(tables), save)


def _drain(spool: Spool, link: LogLink) -> None:
    while spool:
        oldest = spool.oldest()
        link.append(oldest.tables)
        spool.remove(oldest)
