"""A producer's connection to its log, which is opened on demand and closed for a fork."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log, RestingFeed, RoundFeed
from fabriclog.producers.clock.rounds import Announcement, poll_announcements
from fabriclog.producers.live.chunks import TopicPart, encode
from fabriclog.producers.live.destination import Destination
from fabriclog.schemas.errors import LogError

# A host often forks several workers in a row, and reconnecting in between would slow each.
_PAUSE_AFTER_FORK_SECONDS = 0.05


class LogOpener:
    """Opens the log of a home and an optional URL for writing, and can say beforehand which it is."""

    def __init__(self, home: Path, url: str | None) -> None:
        self._home, self._url = home, url

    def __call__(self) -> Log:
        return open_log(self._home, self._url, create=True)

    @cached_property
    def destination(self) -> Destination:
        return Destination.named(self._home, self._url)


class LogLink:
    """Appends to a log and polls its rounds. One thread may append while another polls."""

    def __init__(self, log: Log | Callable[[], Log], *, close_log: bool) -> None:
        self._given = log
        self._closes_log = close_log or callable(log)
        self._log = None if callable(log) else log
        self._feed: RoundFeed | None = None
        self._opening, self._appending, self._polling = (threading.Lock() for _ in range(3))
        self._held: list[threading.Lock] = []
        self._paused_until = 0.0
        self.can_rest = False
        """Whether following the rounds costs the log anything."""

    def destination(self) -> Destination:
        """What is known of the log without asking it."""
        if isinstance(self._given, LogOpener):
            return self._given.destination
        log = self._log
        return Destination() if log is None else Destination.at(log.location)

    def identify(self) -> Destination:
        """Ask the log which one it is."""
        self._wait_out_fork()
        with self._appending:
            identity = self._opened().identity()
            return self.destination().reached_as(identity)

    def append(self, parts: Iterable[TopicPart]) -> None:
        self._wait_out_fork()
        with self._appending:
            log = self._opened()
            log.append(encode(log.codec, parts))

    def poll(self) -> list[Announcement]:
        self._wait_out_fork()
        with self._polling:
            try:
                log = self._opened()
                if self._feed is None:
                    self._feed = log.rounds()
                    self.can_rest = isinstance(self._feed, RestingFeed)
                return poll_announcements(log, self._feed)
            except Exception:
                # A new feed starts at the latest rounds, where this one would have to catch up.
                self._close_feed()
                raise

    def rest(self) -> None:
        """Stop following the rounds until the next poll."""
        with self._polling:
            if isinstance(self._feed, RestingFeed):
                self._feed.rest()

    def pause_for_fork(self, seconds_max: float) -> None:
        """Wait for calls under way and disconnect: a child must inherit no lock or connection."""
        deadline = time.monotonic() + seconds_max
        self._paused_until = deadline
        for lock in (self._polling, self._appending):
            if not lock.acquire(timeout=max(0, deadline - time.monotonic())):
                return
            self._held.append(lock)
        self._close_feed()
        if callable(self._given):
            self._close_log()

    def resume_after_fork(self) -> None:
        self._paused_until = time.monotonic() + _PAUSE_AFTER_FORK_SECONDS
        while self._held:
            self._held.pop().release()

    def close(self) -> None:
        with self._polling, self._appending:
            self._close_feed()
            if self._closes_log:
                self._close_log()

    def _wait_out_fork(self) -> None:
        while time.monotonic() < self._paused_until:
            time.sleep(_PAUSE_AFTER_FORK_SECONDS)

    def _opened(self) -> Log:
        with self._opening:
            if self._log is None:
                self._log = self._given() if callable(self._given) else self._given
            return self._log

    def _close_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            with suppress(LogError):
                feed.close()

    def _close_log(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            with suppress(LogError):
                log.close()
