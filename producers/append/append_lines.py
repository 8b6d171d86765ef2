"""Appends JSON lines: all of them, or none.

The first pass checks every line and stages it in a temporary file. Lines that need a stamp get
their seq there, and a clock that counts from 0. The second pass moves those clocks into a new
round, on their way into the log.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow.compute as pc

from fabriclog.log.protocol import Log, to_batches
from fabriclog.producers.append.json_lines import (
    check_stamped,
    check_unstamped,
    is_stamped,
    parse_line,
)
from fabriclog.producers.clock.rounds import Rounds, poll_announcements
from fabriclog.producers.clock.stamper import Stamper, with_columns
from fabriclog.producers.clock.tokens import ClockOf, read_causes
from fabriclog.producers.table_files import TopicTable, read_tables, write_tables
from fabriclog.schemas.errors import InvalidEvent, LogUnavailable
from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import EVENT_TYPES, ROUND_BITS, Event
from fabriclog.schemas.split_claims import split
from fabriclog.schemas.tables import to_tables
from fabriclog.schemas.validation import check_field

_STAGE_LINES = 16_384
_STAGE_CHARACTERS = 8 << 20
_STAGE_IN_MEMORY_BYTES = 8 << 20


@dataclass(frozen=True)
class Appended:
    """What `append` added.

    How many lines kept their own stamp and how many were given one, with the latter's ids.
    """

    kept: int
    stamped: int
    first: EventId | None = None
    last: EventId | None = None

    @property
    def events(self) -> int:
        return self.kept + self.stamped


def append_lines(
    log: Log | Callable[[], Log],
    lines: Iterable[str],
    *,
    name: str,
    source: str = "cli",
    clock_of: ClockOf | None = None,
    progress: Callable[[int], None] | None = None,
    wall_clock: Callable[[], float] = time.time,
) -> Appended:
    """Append the events of a file called `name`, or raise `InvalidEvent` for its first bad line.

    `log` may be a function that opens the log. It is called only if there is something to append,
    and closing that log is left to the caller. `progress` is given the count of lines checked.
    """
    now = int(wall_clock() * 1_000_000)
    with ExitStack() as files:
        kept, fresh = (
            _Stage(files.enter_context(tempfile.SpooledTemporaryFile(_STAGE_IN_MEMORY_BYTES)))
            for _ in range(2)
        )
        run = _LineStamper(check_field("source", source), now)
        number = 0
        for number, line in enumerate(lines, 1):
            try:
                given = parse_line(line)
                if given is not None and is_stamped(given):
                    kept.add([check_stamped(given)], len(line))
                elif given is not None:
                    fresh.add(run.stamp(given), len(line))
            except InvalidEvent as error:
                raise error.at(f"{name}:{number}") from None
            if progress is not None and number % _STAGE_LINES == 0:
                progress(number)
        kept.write_out()
        fresh.write_out()
        if progress is not None:
            progress(number)
        if kept.count + fresh.count == 0:
            return Appended(0, 0)

        opened = log() if callable(log) else log
        tables = kept.tables()
        if fresh.count:
            run.place(_round_to_follow(opened, kept, fresh, run, clock_of))
            tables = chain(tables, run.placed_tables(fresh))
        opened.append(
            batch for topic, table in tables for batch in to_batches(opened.codec, topic, table)
        )
        return Appended(kept.count, fresh.count, run.placed_id(run.first), run.placed_id(run.last))


class _Stage:
    """Checked events that wait in a temporary file, as Arrow tables."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self._file = file
        self._events: list[Event] = []
        self._characters = 0

    def add(self, events: list[Event], characters: int) -> None:
        """Take the records of one line."""
        self.count += 1
        self._events += events
        self._characters += characters
        if len(self._events) >= _STAGE_LINES or self._characters >= _STAGE_CHARACTERS:
            self.write_out()

    def write_out(self) -> None:
        try:
            write_tables(self._file, to_tables(self._events).items())
            self._file.flush()
        except OSError as error:
            raise LogUnavailable(
                f"cannot stage the events in a temporary file: {error}; "
                "set TMPDIR to a folder with room"
            ) from error
        self._events, self._characters = [], 0

    def tables(self) -> Iterator[TopicTable]:
        return read_tables(self._file)


class _LineStamper:
    """Stamps the lines that bring no stamp.

    A new epoch for each source. They share one clock, which keeps the file's order.
    """

    def __init__(self, default_source: str, now: int) -> None:
        self.first: Event | None = None
        self.last: Event | None = None
        self.token_rounds: set[int] = set()
        self._default_source = default_source
        self._now = now
        self._stampers: dict[str, Stamper] = {}
        self._clock = 0
        self._opening: Event = {}
        self._first_clock = 0

    def stamp(self, given: dict[str, Any]) -> list[Event]:
        """The records of one line. There are several if it has too many claims for one."""
        event = check_unstamped(given)
        if given.get("causes") is not None:
            clocks = read_causes(given["causes"]).clocks
            self.token_rounds.update(clock >> ROUND_BITS for clock in clocks)
        source = event.get("source", self._default_source)
        if (stamper := self._stampers.get(source)) is None:
            stamper = self._stampers[source] = Stamper(source, clock=-1)
            self._opening = self._opening or stamper.announce(-1)
        event.setdefault("time", self._now)
        stamper.clock = self._clock
        records = split(event)
        for record in records:
            self.last = stamper.stamp(record, EVENT_TYPES[event["type"]].topic)
        self.first = self.first or self.last
        self._clock = stamper.clock
        return records

    def place(self, after_round: int) -> None:
        self._first_clock = (after_round + 1) << ROUND_BITS

    def placed_id(self, event: Event | None) -> EventId | None:
        if event is None:
            return None
        clock = self._first_clock + event["clock"]
        return EventId(event["source"], event["epoch"], event["seq"], clock)

    def placed_tables(self, staged: _Stage) -> Iterator[TopicTable]:
        first_round = self._first_clock >> ROUND_BITS
        opening = {**self._opening, "round": first_round, "clock": self._first_clock}
        yield from self._own_tables([opening])
        for topic, table in staged.tables():
            yield topic, with_columns(table, clock=pc.add(table["clock"], self._first_clock))
        for stamper in self._stampers.values():
            stamper.clock = self._first_clock + self._clock
        ending = [self._stampers[opening["source"]].announce(first_round)]
        ending += [stamper.report(closing=True) for stamper in self._stampers.values()]
        yield from self._own_tables(ending)

    def _own_tables(self, events: list[Event]) -> Iterable[TopicTable]:
        return to_tables({**event, "time": self._now} for event in events).items()


def _round_to_follow(
    log: Log, kept: _Stage, fresh: _Stage, run: _LineStamper, clock_of: ClockOf | None
) -> int:
    """The highest round among the log's, the file's own clocks and the causes of fresh lines.

    Starting above all of them puts each line above its causes, with no table of ids in memory.
    """
    cited_rounds = set(run.token_rounds)
    for _, table in kept.tables():
        cited_rounds.update(np.unique(np.asarray(table["clock"]) >> ROUND_BITS).tolist())
    if clock_of is not None:
        for _, table in fresh.tables():
            if ids := pc.unique(pc.list_flatten(table["causes"])).to_pylist():
                cited_rounds.update(clock >> ROUND_BITS for clock in clock_of(ids).values())
    rounds = Rounds()
    with closing(log.rounds()) as feed:
        rounds.hear(poll_announcements(log, feed))
    cited = rounds.highest_credible(number << ROUND_BITS for number in cited_rounds)
    return max(rounds.current, cited >> ROUND_BITS)
