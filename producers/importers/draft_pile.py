"""All drafts of one import, each fact once, kept on disk and handed out by time."""

import pickle
import sqlite3
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from fabriclog.producers.importers import scratch as spilling
from fabriclog.producers.importers.format import Draft, Format, LoggedFact
from fabriclog.schemas.model import Event

_TABLES = """
CREATE TABLE drafts (fact TEXT UNIQUE, time INTEGER, format INTEGER, draft BLOB);
CREATE TABLE kept (id TEXT, clock INTEGER, event BLOB, UNIQUE (id, clock));
CREATE TABLE stamped (fact TEXT PRIMARY KEY, id TEXT, clock INTEGER, time INTEGER) WITHOUT ROWID;
"""


class Pending(NamedTuple):
    """A draft that needs a stamp, and the format that gave it."""

    draft: Draft
    format: Format[Any]


class DraftPile:
    """Takes drafts in any order. Those that bring their own stamp are *kept* as they are."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._db = scratch
        self._formats: list[Format[Any]] = []
        self.repeats = 0
        """How many drafts told of a fact, or had a stamp, that an earlier one had."""

        self.voided: set[tuple[str, int]] = set()
        """The epochs that these drafts void."""

        scratch.executescript(_TABLES)

    def add(self, format: Format[Any], draft: Draft) -> None:
        event, execute = draft.event, self._db.execute
        if "seq" in event:
            row = f"{event['source']}/{event['epoch']}#{event['seq']}", event["clock"]
            added = execute(
                "INSERT OR IGNORE INTO kept VALUES (?, ?, ?)", (*row, pickle.dumps(event))
            )
            self.repeats += not added.rowcount
            return
        if not self._formats or self._formats[-1] is not format:
            self._formats.append(format)
        if event["type"] == "source.voided":
            self.voided.add((event["voided_source"], event["voided_epoch"]))
        values = draft.fact, draft.time, len(self._formats) - 1, pickle.dumps(tuple(draft))
        if not execute("INSERT OR IGNORE INTO drafts VALUES (?, ?, ?, ?)", values).rowcount:
            self.repeats += not draft.may_move_earlier
            if draft.may_move_earlier:
                earlier = "UPDATE drafts SET (time, format, draft) = (?, ?, ?) WHERE fact = ? AND time > ?"
                execute(earlier, (*values[1:], *values[:2]))

    def kept(self) -> Iterator[list[Event]]:
        rows = self._db.execute("SELECT event FROM kept ORDER BY rowid")
        return spilling.batches_of(pickle.loads(event) for (event,) in rows)

    def kept_clocks(self, ids: Collection[str]) -> dict[str, int]:
        query = "SELECT id, clock FROM kept WHERE id = ? ORDER BY rowid"
        return dict(row for id in ids for row in self._db.execute(query, [id]))

    def stretches(self) -> Iterator[dict[str, Pending]]:
        """The drafts by fact, a stretch of time after another. No instant is parted.

        A stretch also has the causes of its drafts that were recorded later than those.
        """
        self._db.execute("CREATE INDEX by_time ON drafts (time)")
        stretch: dict[str, Pending] = {}
        taken: set[str] = set()
        last_time = 0
        for fact, time, *row in self._db.execute("SELECT * FROM drafts ORDER BY time, rowid"):
            if len(stretch) >= spilling.BATCH_ITEMS and time != last_time:
                taken |= self._pull_causes(stretch, last_time, taken)
                yield stretch
                stretch = {}
            if fact not in taken:
                stretch[fact], last_time = self._pending(*row), time
        if stretch:
            yield stretch

    def note_stamped(self, facts: dict[str, LoggedFact]) -> None:
        rows = ((fact, *one[:3]) for fact, one in facts.items())
        self._db.executemany("INSERT INTO stamped VALUES (?, ?, ?, ?)", rows)

    def stamped(self, facts: Collection[str]) -> dict[str, LoggedFact]:
        """The events that this import has already given to some facts."""
        query = "SELECT id, clock, time FROM stamped WHERE fact = ?"
        return {
            fact: LoggedFact(id, clock, time, True)
            for fact in facts
            for id, clock, time in self._db.execute(query, [fact])
        }

    def _pull_causes(self, stretch: dict[str, Pending], until: int, taken: set[str]) -> set[str]:
        query = "SELECT format, draft FROM drafts WHERE fact = ? AND time > ?"
        wanted, pulled = [fact for one in stretch.values() for fact in one.draft.follows], set()
        while wanted:
            if (fact := wanted.pop()) not in stretch and fact not in taken:
                for row in self._db.execute(query, (fact, until)).fetchall():
                    stretch[fact] = self._pending(*row)
                    wanted += stretch[fact].draft.follows
                    pulled.add(fact)
        return pulled

    def _pending(self, format: int, draft: bytes) -> Pending:
        return Pending(Draft(*pickle.loads(draft)), self._formats[format])
