"""Saves what is intact of a damaged embedded log, and fills its holes from the home's store."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fabriclog.log.embedded import LOG_FILE, EmbeddedLog
from fabriclog.log.protocol import Batch, Log, NewerLog, Offsets
from fabriclog.log.salvage import intact_records, kept_schemas
from fabriclog.operations.bases import copy_base
from fabriclog.operations.copy import (
    Copied,
    find_home,
    is_url,
    open_place,
    pruned_home,
    sound_batches,
)
from fabriclog.operations.location import PathLike
from fabriclog.operations.refill import KnownIds, mark_unknown_loss, store_has_more
from fabriclog.projections.pipeline.rescue import OldStore, topic_of_file
from fabriclog.projections.store.home import Home
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import InvalidInput, LogError
from fabriclog.schemas.header import has_fingerprint
from fabriclog.schemas.model import TOPICS


@dataclass(frozen=True)
class Salvaged(Copied):
    """What was saved of a damaged log.

    `lost` counts the records that are known to be gone.
    """

    from_store: int = 0
    """How many of the events only the store still had."""

    losses: tuple[str, ...] = ()
    marker: str | None = None
    """The epoch whose gap keeps answers marked incomplete, if anything may be lost."""


def salvage_log(
    source: PathLike, target: PathLike, *, progress: Callable[[int, int], None] | None = None
) -> Salvaged:
    """Append to `target` all that can be saved from the home `source`, which stays as it is."""
    if is_url(source):
        raise InvalidInput("--salvage is for an embedded log; for Kafka there is --skip-lost")
    home = find_home(source)
    if not is_url(target) and Path(target).expanduser().resolve() == home.resolve():
        raise InvalidInput("a log is salvaged into another home")
    end = _end_if_known(home)
    with closing(open_place(target, create=True)) as new:
        salvage = _Salvage(new)
        for read in salvage.take_log(home / LOG_FILE):
            if progress and end:
                progress(read, sum(end.values()))
        holes = list(salvage.holes(end or {}))
        stored = salvage.take_store(Home(home))
        if (pruned := pruned_home(home)) and not is_url(target):
            copy_base(pruned, Home(find_home(target)), new)
        holes = [(name, max(low, stored.get(name, 0)), high) for name, low, high in holes]
        holes = [(name, low, high) for name, low, high in holes if low < high]
        losses = [f"{name} offsets {low}..{high - 1}" for name, low, high in holes]
        losses += ["whatever lay past the last intact record"] * (end is None)
        losses += ["whatever a restore lost before it was read"] * _was_restored(home)
        message = f"a damaged log lost {'; '.join(losses[:100])}"
        marker = mark_unknown_loss(new, message, salvage.events) if losses else None
    lost = sum(high - low for _, low, high in holes)
    return Salvaged(
        salvage.events, salvage.rejects, lost, 0, salvage.from_store, tuple(losses), marker
    )


class _Salvage:
    def __init__(self, new: Log) -> None:
        self.events = self.rejects = self.from_store = 0
        self._new = new
        self._saved: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._known = KnownIds()

    def take_log(self, path: Path) -> Iterator[int]:
        """Yields how many records are done."""
        kept = cache(lambda: {h: s for h, s in kept_schemas(path) if has_fingerprint(s, h)})
        codec = Codec(lambda _: kept(), lambda header: [kept()[header]] if header in kept() else [])
        batches, size = list[Batch](), 0
        for records in intact_records(path):
            table, rejects = codec.decode(records.topic, records.values)
            batches += sound_batches(codec, self._new, records, table, rejects)
            self._saved[records.partition].append((int(records.offsets[0]), records.next_offset))
            self._known.add(table)
            self.events += table.num_rows
            self.rejects += len(rejects)
            if (size := size + records.values.nbytes) > 16 << 20:
                self._new.append(batches)
                batches, size = [], 0
                yield self.events + self.rejects
        self._new.append(batches)

    def holes(self, end: Offsets) -> Iterator[tuple[str, int, int]]:
        for name in sorted({*self._saved, *end}):
            reached, last = 0, end.get(name, 0)
            for low, high in [*sorted(self._saved[name]), (last, last)]:
                if low > reached:
                    yield name, reached, low
                reached = max(reached, high)

    def take_store(self, home: Home) -> Offsets:
        """Append what only the store has. Returns the offsets below which it gave all events."""
        old = OldStore.newest(home)
        self.from_store = self._known.append_others(self._new, old.events())
        self.events += self.from_store
        listed = {part.file for part in old.manifest.all_parts()}
        damaged = {topic_of_file(file) for file in old.damaged.keys() & listed}
        return old.manifest.cursor.of_topics(set(TOPICS) - damaged).offsets


def _was_restored(home: Path) -> bool:
    with suppress(LogError), closing(EmbeddedLog(home)) as log:
        return store_has_more(Home(home), log)
    return False


def _end_if_known(home: Path) -> Offsets | None:
    try:
        with closing(EmbeddedLog(home)) as log:
            return log.end()
    except NewerLog:
        raise
    except LogError:
        return None
