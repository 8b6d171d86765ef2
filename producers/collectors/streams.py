"""Whether a collector can see each thing that it reads, and the events that say when it cannot.

A stretch of blindness begins with `source.blinded`, which a run writes once, and ends with
`source.recovered`. The stretch reaches back to the last good read, whose time is in the attribute
`since`: an old `time` on the event itself would disturb `time:` positions.

A stream's state is saved with the positions, so the next run ends a stretch that this one leaves
open. A run with no saved state cannot know of one, and writes `source.recovered` at its first read.
"""

import math
import threading
from collections.abc import Iterable
from time import monotonic
from typing import Any

from fabriclog.producers.collectors.reasons import without_secrets
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import TOPICS, Event
from fabriclog.schemas.times import SECOND, format_time, to_naive_utc
from fabriclog.schemas.validation import check_field

PATIENCE_SECONDS = 60.0
"""How long a read may be overdue, on top of two intervals, before the stream counts as blind."""

# After a kill, the saved time of the last good read is too early by up to this.
_SAVE_MICROS = 30 * SECOND

BLINDED, RECOVERED = "source.blinded", "source.recovered"


def blinded(stream: str, topics: Iterable[str], why: str, since: int, **attrs: str) -> Event:
    """The event that begins a stretch, which reaches back to `since`."""
    return {
        "type": BLINDED,
        "stream": stream,
        "topics": sorted(topics),
        "message": without_secrets(why),
        "attrs": {"since": format_time(to_naive_utc(since)), **attrs},
    }


def checked_topics(topics: Iterable[str] | None) -> tuple[str, ...]:
    """The topics that a stream feeds. None stands for all."""
    named = TOPICS if topics is None else (topics,) if isinstance(topics, str) else tuple(topics)
    if not named or set(named) - set(TOPICS):
        raise InvalidInput(f"a stream feeds some of the topics {', '.join(TOPICS)}, not {named!r}")
    return named


class Stream:
    """One thing that a collector reads, such as a program's answers or an exporter.

    Call `sees` after each good read, and `cannot_see` after each that fails. If neither comes in
    time, the stream counts as blind. `Recording.commit` records the changes.
    """

    def __init__(
        self,
        name: str,
        topics: Iterable[str] | None,
        interval: float,
        saved: dict[str, Any],
        lock: threading.RLock,
        *,
        is_followed: bool,
    ) -> None:
        self.name: str = check_field("stream", name)
        self.topics = checked_topics(topics)
        # The highest clock of its events so far, or 0 if that was not kept.
        self.floor: int = saved.get("floor", 0)
        self._lock = lock
        self._patience = 2 * interval + PATIENCE_SECONDS
        self._due = monotonic() + self._patience
        self._began = now_micros()
        self._is_followed = is_followed
        self._was_followed: bool = saved.get("followed", False)
        self._seen: int | None = saved.get("seen")
        # Whether a stretch is open, whether this run has said so, and whether it lost records.
        self._is_blind: bool = saved.get("blind", False)
        self._has_told = False
        self._has_lost: bool = saved.get("lost", False)
        self._is_behind = True
        self._notices: list[Event] = []
        self._saved = saved

    @property
    def is_behind(self) -> bool:
        """Whether the next read brings history: the first of a run does, and one after a stretch."""
        return self._is_behind or monotonic() > self._due

    @property
    def last_seen(self) -> int | None:
        """When any run last read it, in microseconds since 1970."""
        return self._seen

    def sees(self, *, caught_up: bool = False) -> None:
        """Note a good read. `caught_up` says that it brought all that happened since the last."""
        with self._lock:
            now = now_micros()
            if not caught_up:
                self._check_overdue()
                away = now - (self._seen or now)
                if self._was_followed and not self._is_blind and away > self._patience * SECOND:
                    self.cannot_see("the collector was not running")
            if self._is_blind:
                is_whole = caught_up and not self._has_lost
                self._notices.append(
                    {"type": RECOVERED, "stream": self.name, "caught_up": is_whole}
                )
            elif self._seen is None:
                self._notices.append({"type": RECOVERED, "stream": self.name})
            self._is_blind = self._has_told = self._has_lost = False
            self._is_behind = self._was_followed = False
            self._seen, self._due = now, monotonic() + self._patience

    def cannot_see(
        self,
        why: str | Exception,
        *,
        since: int | None = None,
        for_good: bool = False,
        is_optional: bool = False,
    ) -> None:
        """Note a read that failed. Only the first reason of a run is recorded, less any secrets.

        `since` is how far back the very first read should have reached. With `for_good`, no later
        read brings back what was missed. An optional stream that was never seen does not exist.
        """
        with self._lock:
            self._is_behind, self._due = True, math.inf
            if is_optional and self._seen is None:
                if self._is_blind:
                    self._notices.append({"type": RECOVERED, "stream": self.name})
                self._is_blind = self._has_told = False
                return
            self._has_lost |= for_good
            if not self._has_told:
                attrs = {"never_seen": "true"} if self._seen is None else {}
                start = self._seen or min(self._began, self._began if since is None else since)
                reason = getattr(why, "for_the_log", None) or str(why)
                self._notices.append(blinded(self.name, self.topics, reason, start, **attrs))
            self._is_blind = self._has_told = True

    def is_newly_blind(self) -> bool:
        """Whether it has only blindness to tell, which need not wait for a read's commit."""
        self._check_overdue()
        return [notice["type"] for notice in self._notices] == [BLINDED]

    def is_settled(self) -> bool:
        """Whether the log has been told all that its state says."""
        return not self._notices

    def take_notices(self) -> list[Event]:
        """For a commit: the events that wait to be recorded."""
        notices, self._notices = self._notices, []
        return notices

    def take_state(self, *, exact: bool) -> dict[str, Any] | None:
        """For a commit: the state, if it has changed. Unless `exact`, a later read may not count."""
        saved, seen = self._saved, self._seen
        state = {
            "seen": seen,
            "blind": self._is_blind,
            "lost": self._has_lost,
            "floor": self.floor,
            "followed": self._is_followed or self._was_followed,
        }
        is_close = seen and saved.get("seen") and 0 <= seen - saved["seen"] < _SAVE_MICROS
        if state == (saved | {"seen": seen} if is_close and not exact else saved):
            return None
        self._saved = state
        return state

    def _check_overdue(self) -> None:
        if monotonic() > self._due:
            self.cannot_see(f"no answer in {self._patience:g} seconds")
