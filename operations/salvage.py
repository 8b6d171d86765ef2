"""Saves what is intact of a damaged embedded log, and fills its holes from the home's store."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fabriclog.log.embedded import LOG_FILE, EmbeddedLog
from fabriclog.log.protocol import Batch, Log, NewerLog, Offsets, to_batches
from fabriclog.log.salvage import intact_records, kept_schemas
from fabriclog.operations.copy import Copied, find_home, is_url, open_place, sound_batches
from fabriclog.operations.location import PathLike
from fabriclog.projections.intake.runs import ENVELOPE, extend_runs
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import StoreDamaged
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import InvalidInput, LogError
from fabriclog.schemas.header import has_fingerprint
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.tables import arrow_schema, to_tables

SOURCE = "salvage"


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
        stored = salvage.take_store(Home(home)) if holes or end is None else {}
        holes = [(name, max(low, stored.get(name, 0)), high) for name, low, high in holes]
        holes = [(name, low, high) for name, low, high in holes if low < high]
        losses = [f"{name} offsets {low}..{high - 1}" for name, low, high in holes]
        losses += ["whatever lay past the last intact record"] * (end is None)
        marker = _mark(new, losses, salvage.events) if losses else None
    lost = sum(high - low for _, low, high in holes)
    return Salvaged(
        salvage.events, salvage.rejects, lost, 0, salvage.from_store, tuple(losses), marker
    )


class _Salvage:
    def __init__(self, new: Log) -> None:
        self.events = self.rejects = self.from_store = 0
        self._new = new
        self._saved: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._runs = TABLES["runs"].schema.empty_table()
        self._envelopes: list[pa.Table] = []

    def take_log(self, path: Path) -> Iterator[int]:
        """Yields how many records are done."""
        codec = Codec(lambda _: {h: s for h, s in kept_schemas(path) if has_fingerprint(s, h)})
        batches, size = list[Batch](), 0
        for records in intact_records(path):
            table, rejects = codec.decode(records.topic, records.values)
            batches += sound_batches(codec, self._new, records, table, rejects)
            self._saved[records.partition].append((int(records.offsets[0]), records.next_offset))
            self._envelopes.append(table.select(ENVELOPE))
            self.events += table.num_rows
            self.rejects += len(rejects)
            if (size := size + records.values.nbytes) > 16 << 20:
                self._new.append(batches)
                self._note_ids()
                batches, size = [], 0
                yield self.events + self.rejects
        self._new.append(batches)
        self._note_ids()

    def holes(self, end: Offsets) -> Iterator[tuple[str, int, int]]:
        for name in sorted({*self._saved, *end}):
            reached, last = 0, end.get(name, 0)
            for low, high in [*sorted(self._saved[name]), (last, last)]:
                if low > reached:
                    yield name, reached, low
                reached = max(reached, high)

    def take_store(self, home: Home) -> Offsets:
        """Returns the offsets below which the store gave all events."""
        offsets: Offsets = {}
        with suppress(StoreDamaged), closing(home.newest()) as generation:
            offsets = dict(generation.manifest.offsets)
            with closing(Store(home.data, generation.manifest)) as store:
                for topic in TOPICS:
                    for part in store.parts(events_table(topic)):
                        try:
                            (table,) = store.read_parts(events_table(topic), [part])
                        except StoreDamaged:
                            offsets.pop(f"{topic}/0", None)
                        else:
                            self._take_unsaved(topic, table.drop_columns("row_id"))
        return offsets

    def _take_unsaved(self, topic: str, table: pa.Table) -> None:
        if table.num_rows:
            table = table.filter(~extend_runs(self._runs, table.select(ENVELOPE)).repeats)
            table = table.cast(arrow_schema(topic), safe=False)
            self._new.append(to_batches(self._new.codec, topic, table))
            self.events += table.num_rows
            self.from_store += table.num_rows

    def _note_ids(self) -> None:
        if any(map(len, self._envelopes)):
            self._runs = extend_runs(self._runs, pa.concat_tables(self._envelopes)).runs
        self._envelopes = []


def _end_if_known(home: Path) -> Offsets | None:
    try:
        with closing(EmbeddedLog(home)) as log:
            return log.end()
    except NewerLog:
        raise
    except LogError:
        return None


def _mark(new: Log, losses: list[str], saved: int) -> str:
    """A source's lost tail leaves no gap. So a note with a gap before it stands for the loss.

    It has the lowest clock, as nobody knows where the lost events lay. A repeat gets the same id.
    """
    message = f"a damaged log lost {'; '.join(losses[:100])}"
    epoch = 2 + int(hashlib.sha256(f"{saved} {message}".encode()).hexdigest()[:12], 16)
    stamp = {"source": SOURCE, "epoch": epoch, "seq": 2, "clock": 1}
    table = to_tables([{**stamp, "type": "note", "message": message}])["control"]
    new.append(to_batches(new.codec, "control", table))
    return str(Epoch(SOURCE, epoch))
