"""Finds the events that wait on disk for a log, in producers' spools and collectors' positions."""

import hashlib
import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.protocol import Log
from fabriclog.operations.location import Location
from fabriclog.producers.collectors.positions import PositionStore
from fabriclog.producers.live.destination import Destination, Match
from fabriclog.producers.live.epoch_folder import (
    HOME_STATE_DIR,
    EpochFolder,
    epoch_folders,
    names_in,
    source_dir_name,
    source_dirs,
)
from fabriclog.producers.live.spool import read_spool_file, size_of
from fabriclog.producers.live.write_ahead import StampedBatch
from fabriclog.producers.table_files import TopicTable, read_tables
from fabriclog.schemas.errors import StoreError
from fabriclog.schemas.ids import Epoch, split_id

_COLLECTORS = "collectors"
_POSITIONS_FILE = "positions.sqlite"


@dataclass
class Contents:
    """What a backlog holds."""

    events: int = 0
    damaged_files: int = 0
    topics: set[str] = field(default_factory=set)
    epochs: set[Epoch] = field(default_factory=set)


@dataclass
class Backlog:
    """What one epoch has left unsent."""

    state_dir: Path
    epoch: int
    untied: Match
    """Whether it is for the log at hand, if only its state folder can tell."""

    folder: EpochFolder | None
    """None if only batches are left."""

    batches: list[StampedBatch] = field(default_factory=list)
    """What a collector stored with its positions, and may not have sent."""

    @property
    def is_held(self) -> bool:
        return self.folder is not None and self.folder.is_held()

    @property
    def size_bytes(self) -> int:
        return sum(map(size_of, self.files())) + sum(len(batch.tables) for batch in self.batches)

    def files(self) -> list[Path]:
        return self.folder.spool_files() if self.folder else []

    def owing_epochs(self) -> set[Epoch]:
        """The epochs that lack their last event."""
        owed = self.folder.read_state().owed if self.folder else []
        return {Epoch(report.stamper.source, report.stamper.epoch) for report in owed}

    def match(self, log: Destination) -> Match:
        return self.folder.match(log, self.untied) if self.folder else self.untied

    @cached_property
    def source(self) -> str:
        """The name of its source. It reads no further than it must."""
        in_pieces = (_epoch_of(tables[0][1]) for tables in self.pieces() if tables)
        sources = (epoch.source for epoch in chain(self.owing_epochs(), in_pieces))
        if self.folder is None:
            return next(sources)
        # A collector also spools other sources' events, and all files may be damaged.
        name = self.folder.path.parent.name
        own = (source for source in sources if source_dir_name(source) == name)
        return next(own, name.rpartition("-")[0])

    @cached_property
    def contents(self) -> Contents:
        """Read it all. An event counts once, though a collector's batch may repeat a file's."""
        contents, seqs = Contents(), defaultdict(list)
        for tables in self.pieces():
            contents.damaged_files += tables is None
            for topic, table in tables or ():
                contents.topics.add(topic)
                seqs[_epoch_of(table)].append(np.array(table["seq"]))
        contents.epochs = set(seqs)
        contents.events = sum(len(np.unique(np.concatenate(each))) for each in seqs.values())
        return contents

    def pieces(self) -> Iterator[list[TopicTable] | None]:
        """The events of each file and batch, or None for a damaged file."""
        for path in self.files():
            # Its producer may have sent it just now.
            with suppress(FileNotFoundError):
                yield read_spool_file(path)
        yield from map(tables_of, self.batches)


def collectors_dir(where: Location) -> Path:
    """The folder for this log's positions. A Kafka log is known by its prefix, as brokers move."""
    if where.log_url is None:
        return where.home / _COLLECTORS
    prefix = where.log_url.partition("?")[0].partition("://")[2].partition("/")[2].strip("/")
    return where.home / f"{_COLLECTORS}-{hashlib.sha256(prefix.encode()).hexdigest()[:8]}"


def find_backlogs(
    where: Location, state_dirs: Iterable[Path] = (), *, with_owed: bool = True
) -> list[Backlog]:
    """The backlogs in a home and in some more state folders, a producer's or a collector's.

    Without `with_owed`, an epoch that lacks only its last event is left out, and no file is read.
    """
    untied = dict(_state_dirs_in(where))
    for given in state_dirs:
        kinds = [given / name for name in names_in(given) if _has_positions(given / name)]
        for folder in (given, *kinds):
            untied.setdefault(folder, Match.THIS)
    return [
        backlog
        for state_dir, match in untied.items()
        for backlog in _backlogs_in(state_dir, match, with_owed)
    ]


def unsent_batches(state_dir: Path) -> list[StampedBatch]:
    """What the collectors of a state folder have stored with their positions."""
    if not _has_positions(state_dir):
        return []
    with suppress(StoreError), _open_positions(state_dir) as positions:
        return positions.unsent()
    # Opening the file writes beside it, which a full or read-only disk refuses.
    with TemporaryDirectory(prefix="fabriclog-") as scratch:
        for path in state_dir.glob(f"{_POSITIONS_FILE}*"):
            shutil.copyfile(path, Path(scratch, path.name))
        try:
            with _open_positions(Path(scratch)) as positions:
                return positions.unsent()
        except StoreError as error:
            raise StoreError(
                f"{state_dir / _POSITIONS_FILE} is damaged: {error.__cause__}"
            ) from error


def forget_batches(backlog: Backlog) -> None:
    """Delete a backlog's batches, which the log now has."""
    with _open_positions(backlog.state_dir) as positions:
        positions.forget(backlog.batches)


def tables_of(batch: StampedBatch) -> list[TopicTable]:
    return list(read_tables(io.BytesIO(batch.tables)))


def judge(backlogs: list[Backlog], destination: Destination, log: Log | None) -> list[Match]:
    """Whether each is for this log. Where nothing on disk tells, the log itself is searched.

    Epochs are random, so a log that has one of a backlog's own, or one that it follows, is its log.
    """
    matches = [backlog.match(destination) for backlog in backlogs]
    kin = {
        number: _kin_of(backlog)
        for number, backlog in enumerate(backlogs)
        if matches[number] is Match.UNKNOWN
    }
    if log is not None and (wanted := set().union(*kin.values())):
        present = _epochs_in(log, wanted)
        for number, epochs in kin.items():
            if epochs & present:
                matches[number] = Match.THIS
    return matches


def _state_dirs_in(where: Location) -> Iterator[tuple[Path, Match]]:
    for name in names_in(where.home):
        folder = where.home / name
        if name == HOME_STATE_DIR:
            yield folder, Match.UNKNOWN
        elif name.partition("-")[0] == _COLLECTORS:
            match = Match.THIS if folder == collectors_dir(where) else Match.OTHER
            yield from ((folder / kind, match) for kind in names_in(folder))


def _backlogs_in(state_dir: Path, untied: Match, with_owed: bool) -> Iterator[Backlog]:
    batches: dict[int, list[StampedBatch]] = defaultdict(list)
    for batch in unsent_batches(state_dir):
        batches[batch.epoch].append(batch)
    for folder in (each for source in source_dirs(state_dir) for each in epoch_folders(source)):
        backlog = Backlog(state_dir, int(folder.path.name), untied, folder)
        # A collector always keeps its last batch. While it runs, that is no backlog.
        if (stored := batches.pop(backlog.epoch, None)) and not backlog.is_held:
            backlog.batches = [batch for batch in stored if not _is_durable(batch, folder)]
        owes = with_owed and not backlog.is_held and backlog.owing_epochs()
        if backlog.batches or owes or backlog.files():
            yield backlog
    for epoch, stored in batches.items():
        yield Backlog(state_dir, epoch, untied, None, stored)


def _has_positions(folder: Path) -> bool:
    return (folder / _POSITIONS_FILE).is_file()


def _open_positions(folder: Path) -> closing[PositionStore]:
    # Batches belong to no source's streams.
    return closing(PositionStore(folder, source=""))


def _is_durable(batch: StampedBatch, folder: EpochFolder) -> bool:
    """Whether the epoch saw all of a batch reach the log or the spool before it ended."""
    last_seq = max(pc.max(table["seq"]).as_py() for _, table in tables_of(batch))
    durable = map(split_id, folder.read_state().last)
    return any(epoch == batch.epoch and seq >= last_seq for _, epoch, seq in durable)


def _kin_of(backlog: Backlog) -> set[Epoch]:
    """A backlog's own epochs, and the earlier ones of its source that they cite."""
    kin = backlog.owing_epochs()
    for _, table in (each for tables in backlog.pieces() for each in tables or ()):
        # An import's epoch comes from its content, so two logs may have it.
        if not table["inferred"][0].as_py():
            firsts = pc.list_flatten(table["causes"].filter(pc.equal(table["seq"], 1)))
            kin.add(_epoch_of(table))
            kin.update(Epoch(*split_id(cause)[:2]) for cause in firsts.to_pylist())
    return {epoch for epoch in kin if epoch.source == backlog.source}


def _epoch_of(table: pa.Table) -> Epoch:
    """The epoch of a file's or a batch's table, which has only one."""
    return Epoch(table["source"][0].as_py(), table["epoch"][0].as_py())


def _epochs_in(log: Log, wanted: set[Epoch]) -> set[Epoch]:
    """Those of some live epochs that the log has. Each announces rounds, on the control topic."""
    numbers = pa.array([epoch for _, epoch in wanted], pa.int64())
    found: set[Epoch] = set()
    for records in log.read(log.start(), log.end(), ["control"]):
        table = log.codec.decode("control", records.values).table.select(Epoch._fields)
        rows = table.filter(pc.is_in(table["epoch"], numbers)).group_by(Epoch._fields).aggregate([])
        found.update(Epoch(**row) for row in rows.to_pylist())
    return found & wanted
