"""Where a subscription stands, and its spelling as one short string."""

import base64
import json
import zlib
from dataclasses import dataclass, field
from typing import Self

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Mark, Offsets, topic_of
from fabriclog.projections.store.cut import Cut
from fabriclog.replay.state import State
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import TOPICS
from fabriclog.subscription.delivered import ListedRanges

_PREFIX = "fp1."

Prefixes = list[tuple[int, int]]
"""Counts of a partition's first closes, the longest first, each with their checksum."""


@dataclass(frozen=True)
class Bookmark:
    """A subscription's position: its offsets, and the ids that it delivered or gave up on."""

    topics: tuple[str, ...]
    log_identity: dict[str, str] = field(default_factory=dict)
    offsets: Offsets = field(default_factory=dict)
    """Where to read on. That is before any event that was being held back."""

    reported: Offsets = field(default_factory=dict)
    """Rejected records before these offsets have been signalled."""

    delivered: ListedRanges = field(default_factory=list)
    excused: ListedRanges = field(default_factory=list)
    marks: dict[str, Mark] = field(default_factory=dict)
    closed: dict[str, Prefixes] = field(default_factory=dict)
    """The epochs that were delivered whole, and are not listed. See `closed_epochs`."""

    unfinished: list[str] = field(default_factory=list)
    """The exceptions to those."""

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.log_identity, self.offsets, self.marks).of_topics(self.topics)

    def __str__(self) -> str:
        packed = zlib.compress(json.dumps(vars(self), separators=(",", ":")).encode())
        return _PREFIX + base64.urlsafe_b64encode(packed).decode()

    @classmethod
    def parse(cls, text: str, topics: tuple[str, ...]) -> Self:
        text = text.strip().removeprefix("\ufeff")
        if not text.startswith(_PREFIX):
            raise InvalidInput(
                f"cannot start at {text[:40]!r}: give 'start', 'end', a state, or the `position` "
                "of a subscription"
            )
        try:
            body = json.loads(zlib.decompress(base64.urlsafe_b64decode(text[len(_PREFIX) :])))
            marks = {name: Mark(*mark) for name, mark in body.get("marks", {}).items()}
            bookmark = cls(**body | {"topics": tuple(body["topics"]), "marks": marks})
        except (ValueError, TypeError, KeyError, AttributeError, zlib.error):
            raise InvalidInput("the saved position is damaged or cut short") from None
        if bookmark.topics != topics:
            raise InvalidInput(
                f"the saved position is for the topics {', '.join(bookmark.topics)}, "
                f"not for {', '.join(topics)}"
            )
        return bookmark

    @classmethod
    def after(cls, state: State, topics: tuple[str, ...]) -> Self:
        """The position at which all that a state was folded from counts as delivered."""
        if state.position.cut != Cut():
            raise InvalidInput(
                f"a subscription starts from the state at head, not at {state.position}"
            )
        cursor = state.head.generation.manifest.cursor.of_topics(topics)
        runs = state.head.rows("SELECT source || '/' || epoch, from_seq, to_seq FROM store.runs")
        lanes = range(1 if topics == TOPICS else len(topics))
        return cls(
            topics,
            cursor.identity,
            cursor.offsets,
            marks=cursor.marks,
            delivered=[(name, lane, first, last) for name, first, last in runs for lane in lanes],
        )


def of_topics(offsets: Offsets, topics: tuple[str, ...]) -> Offsets:
    return {name: at for name, at in offsets.items() if topic_of(name) in topics}
