"""What a format's parser is given, and what it gives back."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice, tee
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

from fabriclog.producers.clock.placement import Placement
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import NAME_LENGTH_MAX, Event
from fabriclog.schemas.text import ToText
from fabriclog.schemas.validation import check_event

Parsed = TypeVar("Parsed")

CUT_OFF = "the last line is cut off, and was left out"
# How much of a file tells its format.
HEAD_LINES = 200
FILE_HOSTS_MAX = 2_000_000
HOSTS_PER_RECORD_MAX = 1000


@dataclass(frozen=True)
class ImportOption:
    """Something that the user knows and a format's files do not say. Its value is text, unless
    `read` makes something else of it, as `float` does, or refuses it with a `ValueError`.

    The name `boot_time` gives the flag `--boot-time`, the keyword `boot_time` of `import_files`,
    and the value `file.options.boot_time`. Formats that share a name share one `ImportOption`.
    """

    name: str
    help: str
    metavar: str = "NAME"
    read: Callable[[Any], Any] = str
    default: Any = None
    # In place of `read`: a date in the zone of --tz, which becomes microseconds since 1970.
    is_time: bool = False

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"


class Options(SimpleNamespace):
    """The value of each `ImportOption`, as an attribute of its name."""

    # Whatever reads a date asks for these.
    tz: tzinfo | None = None
    date_order: str | None = None
    time_unit: str | None = None


@dataclass
class Input:
    """One file on its way through a parser, which counts here what it read and passed over."""

    name: str
    lines: Iterator[str]
    options: Options
    read: int = 0
    not_understood: int = 0
    warnings: dict[str, str] = field(default_factory=dict)
    _hosts: int = 0
    not_used: Counter[str] = field(default_factory=Counter)
    """By kind, what was read and understood, and gave no event."""

    named_host: str | None = None
    """The host that the file's name suggests, if it is one of several."""

    date_orders: frozenset[str] | None = None
    """The orders of day, month and year that its dates leave possible, once one was in doubt."""

    next_row: Sequence[str] = ()
    """The cells that a table's reader has taken from `lines`, and not yet given."""

    def __post_init__(self) -> None:
        # A tee can be read ahead, also while a parser is looping over it.
        [self.lines] = tee(self.lines, 1)

    def host(self) -> str | None:
        """The machine of a file whose text names none: --host, else the one in the file's name."""
        if (given := getattr(self.options, "host", None)) is None and self.named_host:
            self.warn("the text names no host, so it is taken from the file's name")
        return given or self.named_host

    def count_hosts(self, count: int) -> None:
        """Refuse a file whose hostlists name too many hosts: a few lines could fill any memory."""
        self._hosts += count
        if self._hosts > FILE_HOSTS_MAX + HOSTS_PER_RECORD_MAX * self.read:
            raise InvalidInput(
                f"{self.name}: its hostlists name more than {FILE_HOSTS_MAX:,} hosts, and more "
                f"than {HOSTS_PER_RECORD_MAX:,} for each record: split the file"
            )

    def head(self) -> list[str]:
        """The first lines, which `lines` will still give."""
        return list(islice(self.look_ahead(), HEAD_LINES))

    def look_ahead(self) -> Iterator[str]:
        """The lines still to come. `lines` will give them too, so they are held in memory."""
        return tee(self.lines)[1]

    def where(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def warn(self, message: str, line: int | None = None) -> None:
        """Add a warning. Each message is given once, for the first line that deserves it."""
        if message not in self.warnings:
            self.warnings[message] = f"{self.where(line) if line else self.name}: {message}"

    def pass_over(self, line: int, why: str, text: str = "\n") -> None:
        """Count a line as not understood. If its `text` has no line break, the file is cut off."""
        self.not_understood += 1
        self.warn(why if text.endswith("\n") else CUT_OFF, line)

    def leave_unused(self, kind: str, count: int = 1) -> None:
        """Count records that were read and give no event. `kind` is a plural, such as "job steps"."""
        if count:
            self.not_used[kind] += count


class Draft(NamedTuple):
    """A checked event that waits for its stamp. `follows` holds the facts of its causes."""

    event: Event
    follows: tuple[str, ...] = ()
    # It is added even if the log has its fact at a later time, and so takes that event's place.
    may_move_earlier: bool = False

    @property
    def fact(self) -> str:
        return str(self.event["fact"])

    @property
    def time(self) -> int:
        return int(self.event["time"])


def draft(
    where: str, type_name: str, time: int, fact: str, follows: Iterable[str] = (), /, **fields: Any
) -> Draft:
    """An event recorded at `time`. `where` is the file and line to blame if it is malformed."""
    event = checked(where, {"type": type_name, "fact": fact, **fields})
    event["time"] = time
    return Draft(event, tuple(follows))


def checked(where: str, given: dict[str, Any]) -> Event:
    """The event in its stored form. An error names `where`."""
    try:
        return check_event(given)
    except InvalidEvent as error:
        raise error.at(where) from None


def natural_key(*parts: object) -> str:
    """The parts as one name, for a fact or an id. Different parts never give the same name."""
    key = "/".join(str(part).replace("%", "%25").replace("/", "%2F") for part in parts)
    if len(key) > NAME_LENGTH_MAX // 2:
        return f"{key[: NAME_LENGTH_MAX // 4]}%%{fingerprint(key)}"
    return key


def fingerprint(*parts: object) -> str:
    """Stands for strings, integers and lists of them inside a key."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


class LoggedFact(NamedTuple):
    """The event that holds a fact in the log."""

    id: str
    clock: int
    time: int | None
    inferred: bool


class KvHorizon(NamedTuple):
    """The clock of the last KV event that was pruned, and the last pruned time of each source."""

    clock: int
    times: dict[str, int]

    def covers(self, source: str, clock: int, time: int) -> bool:
        """Whether an imported event belongs to that stretch. New rounds may have moved its clock."""
        return clock <= self.clock or time < self.times.get(source, time)


class PastEvents:
    """What importers can ask about the log's events. This base answers for an empty log.

    Times are microseconds since 1970.
    """

    def holders(self, facts: Collection[str]) -> dict[str, LoggedFact]:
        """The effective event of each of these facts that the log has."""
        return {}

    def clocks(self, ids: Collection[str]) -> dict[str, int]:
        """The clock of each of these events that the log has."""
        return {}

    def events(self, type_name: str, fact_prefix: str, fields: Sequence[str]) -> list[Event]:
        """Effective events in replay order, with source, epoch, fact, time and these fields."""
        return []

    def events_about(
        self, type_name: str, kind: str, subjects: Collection[str], fields: Sequence[str] = ()
    ) -> list[Event]:
        """As `events`, for the facts that begin `kind/subject/`."""
        found = self.events(type_name, f"{kind}/", fields) if subjects else []
        return [event for event in found if event["fact"].split("/")[1] in subjects]

    def has(self, stamps: Sequence[Event]) -> list[bool]:
        """For each stamped event, whether the log has one with its id and clock."""
        return [False] * len(stamps)

    def epochs(self, sources: Collection[str]) -> dict[Epoch, bool]:
        """Every epoch of these sources, and whether it is void."""
        return {}

    def notes(self, epochs: Collection[Epoch]) -> list[Event]:
        """All events of these epochs, with stamp and attrs, and the message of each note."""
        return []

    def placement(self) -> Placement:
        """The map from times to clocks that the log's live rounds give."""
        return Placement()

    def was_pruned(self, stamps: Sequence[Event]) -> list[bool]:
        """For each stamped event, whether the log had it and has pruned it."""
        return [False] * len(stamps)

    def kv_horizon(self) -> KvHorizon:
        """Where the stretch ends whose KV events were pruned."""
        return KvHorizon(0, {})


@dataclass
class ImportContext:
    """The whole import, for a format whose records depend on each other or on the log."""

    options: Options
    history: PastEvents = field(default_factory=PastEvents)
    warnings: list[str] = field(default_factory=list)
    # Events that the format itself left out, as they have no fact to be known by.
    already_had: int = 0
    files: "Mapping[str, Sequence[ParsedFile[Any]]]" = field(default_factory=dict)
    """What each format of this import has parsed, for those that tell of the same things."""

    def warn(self, message: str) -> None:
        """Add a warning, unless it was given already."""
        if message not in self.warnings:
            self.warnings.append(message)


class ParsedFile(NamedTuple, Generic[Parsed]):
    """The records that `parse` gave for one file. Those of a `streams` format are no true list."""

    name: str
    records: list[Parsed]


def as_they_are(files: list[ParsedFile[Any]], context: ImportContext) -> Iterable[Draft]:
    """The `relate` of a format whose `parse` already gives drafts."""
    return (one for file in files for one in file.records)


@dataclass(frozen=True)
class Format(Generic[Parsed]):
    """One kind of file.

    `recognises` sees a file's first lines. `parse` reads one file and knows nothing of the log, so
    a collector can use it too. `relate` turns what all files gave into drafts. A draft that
    already has a stamp keeps it, and is added as it is.
    """

    name: str
    recognises: Callable[[list[str]], bool]
    parse: Callable[[Input], Iterable[Parsed]]
    relate: Callable[[list[ParsedFile[Parsed]], ImportContext], Iterable[Draft]] = as_they_are
    # Otherwise, at one instant, ends come before starts.
    keeps_order: bool = False
    options: Sequence[ImportOption] = ()
    # Its tool copies users' and devices' text as it is, so a sound file may not be valid UTF-8.
    has_stray_bytes: bool = False
    # It would take many kinds of file, so it is asked only after all that are more particular.
    is_catch_all: bool = False
    # For binary files: a pattern for their first bytes, and what turns one into lines of text.
    binary: tuple[bytes, ToText] | None = None
    # Its `relate` only loops over records, which can be pickled and never change. So they may wait
    # on disk, and a file of any size fits in memory.
    streams: bool = False
    # Whether to try it on a file of this name that no format recognises. If `parse` then finds
    # nothing, the file was not its own.
    may_take: Callable[[str, Options], bool] | None = None
    # A format whose `relate` gets this one's files along with its own, if an import has both.
    # Without it, the first of those that go with it gets them.
    goes_with: str | None = None
