"""Copies a log, between the embedded one and Kafka in either direction."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Batch, Log, Records
from fabriclog.operations.bases import copy_base
from fabriclog.operations.location import PathLike
from fabriclog.operations.refill import store_has_more
from fabriclog.projections.store.home import Home
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import HomeNotFound, InvalidInput, LogDamaged
from fabriclog.schemas.model import KEY_FIELDS

_logger = logging.getLogger("fabriclog")


@dataclass(frozen=True)
class Copied:
    """How many events were copied, and how many records were not, for each reason."""

    events: int
    rejects: int
    lost: int
    withheld: int


def copy_log(
    source: PathLike,
    target: PathLike,
    *,
    skip_lost: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Copied:
    """Append the events that `source` has now to `target`. Each is a home or a kafka:// URL.

    Events keep their bytes, and so their ids and any fields that this release does not know.
    An interrupted copy may simply be repeated, as an id counts once. A pruned home's base goes along.
    `progress` is told how many records are done, of how many.
    """
    with closing(open_place(source, create=False)) as old:
        start, end = old.start(), old.end()
        pruned = pruned_home(source)
        dropped = {} if pruned and not is_url(target) else {n: at for n, at in start.items() if at}
        if (dropped or (pruned and is_url(target))) and not skip_lost:
            ranges = "; ".join(f"{name} offsets 0..{first - 1}" for name, first in dropped.items())
            what = (
                "was pruned, and only a home can take its base"
                if pruned
                else f"has dropped {ranges}"
            )
            raise LogDamaged(f"{old.location} {what}. To copy what is left, use --skip-lost")
        if not is_url(source) and store_has_more(Home(find_home(source)), old):
            _logger.warning(
                "%s has lost events that its home's store still has, and the copy will lack them. "
                "Run `fabriclog project --refill` in that home, and copy again",
                old.location,
            )
        withheld = sum(old.withheld().values())
        with closing(open_place(target, create=True)) as new:
            if new.identity() == old.identity():
                raise InvalidInput(f"{old.location} and {new.location} are the same log")
            read = events = 0
            for records in old.read(start, end):
                decoded = old.codec.decode(records.topic, records.values)
                batches = list(sound_batches(old.codec, new, records, *decoded))
                new.append(batches)
                read += len(records.values)
                events += sum(len(batch.values) for batch in batches)
                if progress:
                    progress(read, sum(end.values()) - sum(start.values()))
            # Last, as a base that is newer than the records is sound, and an older one is not.
            if (pruned := pruned_home(source)) and not is_url(target):
                copy_base(pruned, Home(find_home(target)), new)
    copied = Copied(events, read - events, sum(dropped.values()), withheld)
    for records_left, why in (
        (copied.rejects, "malformed; see its `rejects` view"),
        (copied.lost, "dropped by retention"),
        (copied.withheld, "behind an open transaction"),
    ):
        if records_left:
            _logger.warning("records of %s not copied: %d (%s)", old.location, records_left, why)
    return copied


def pruned_home(place: PathLike) -> Home | None:
    """The home of an embedded log, if it has a base."""
    home = None if is_url(place) else Home(find_home(place))
    return home if home and home.base.has_projections() else None


def is_url(place: PathLike) -> bool:
    return isinstance(place, str) and ("://" in place or place.lower().startswith("kafka:"))


def find_home(place: PathLike, *, create: bool = False) -> Path:
    home = Path(place).expanduser()
    if home.name == LOG_FILE:
        home = home.parent
    if not create and not (home / LOG_FILE).exists():
        raise HomeNotFound(f"{home} has no embedded log: name a home folder or a kafka:// URL")
    return home


def open_place(place: PathLike, *, create: bool) -> Log:
    if is_url(place):
        return open_log(Path(), str(place), create=create)
    return open_log(find_home(place, create=create), create=create)


def sound_batches(
    codec: Codec, new: Log, records: Records, table: pa.Table, rejects: Collection[int]
) -> Iterator[Batch]:
    """The records that `codec` decoded as `table`, on their way into another log."""
    values = records.values.take(np.delete(np.arange(len(records.values)), list(rejects)))
    # A registry's ids mean nothing elsewhere, so the target is handed the schemas themselves.
    values = new.codec.adopt(codec, records.topic, values, table)
    keys = table[KEY_FIELDS[records.topic]].combine_chunks()
    is_announcement = pc.equal(table["type"], "round.announced")
    for announces in (False, True):
        chosen = pa.array(np.asarray(is_announcement) == announces)
        if chosen.true_count:
            yield Batch(records.topic, values.filter(chosen), keys.filter(chosen), announces)
