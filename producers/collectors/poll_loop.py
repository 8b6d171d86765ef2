"""Collectors that poll: the loop that they share, and a way to make one from a single function."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fabriclog.producers.collectors.command import CollectorCommand, Interval
from fabriclog.producers.collectors.programs import Interrupted
from fabriclog.producers.collectors.reasons import tag_of
from fabriclog.producers.collectors.session import Recording, Unreachable
from fabriclog.producers.collectors.settings import positive_seconds
from fabriclog.producers.collectors.streams import Stream, checked_topics


def polling_collector(
    name: str,
    poll: Callable[..., None],
    *,
    interval: float = 30,
    topics: Iterable[str] | None = None,
    catches_up: bool = False,
) -> CollectorCommand:
    """Declare `fabriclog collect NAME`, which calls `poll` again and again.

    `poll` takes a `Recording`, and adds events to it. Its other parameters become the command's, as
    in `CollectorCommand`, and its docstring is the help. `interval` is the default of `--interval`.

    A poll that raises `OSError` or `Unreachable` is tried again at the next interval. Until one
    succeeds, answers are incomplete on `topics`, by default all. With `catches_up`, a poll is
    taken to bring all that happened since the last good one.
    """
    fed = checked_topics(topics)

    def create(*arguments: Any, interval: float = interval, **options: Any) -> _Poller:
        pause = positive_seconds("--interval", interval)
        # Two runs that poll different things must not end each other's blindness.
        given = [*map(repr, arguments), *(f"{key}={options[key]!r}" for key in sorted(options))]
        stream = f"{name} {tag_of(' '.join(given))}" if given else name

        def poll_once(recording: Recording) -> None:
            poll(recording, *arguments, **options)

        return _Poller(name, name, poll_once, pause, stream, fed, catches_up)

    _, *own = inspect.signature(poll, eval_str=True).parameters.values()
    shared = inspect.Parameter(
        "interval", inspect.Parameter.KEYWORD_ONLY, default=interval, annotation=Interval
    )
    create.__signature__ = inspect.Signature([*own, shared])  # type: ignore[attr-defined]
    return CollectorCommand(name, create, inspect.getdoc(poll))


@dataclass
class _Poller:
    kind: str
    source: str
    poll: Callable[[Recording], None]
    interval: float
    stream: str
    topics: tuple[str, ...]
    catches_up: bool

    def follow(self, recording: Recording) -> None:
        stream = recording.stream(self.stream, self.topics, interval=self.interval)
        keep_trying(recording, partial(self._poll_once, recording, stream), self.interval)

    def _poll_once(self, recording: Recording, stream: Stream) -> None:
        counts = recording.counts
        read, added = counts.read, counts.added
        try:
            self.poll(recording)
        except OSError as error:
            stream.cannot_see(str(error) or type(error).__name__)
            raise Unreachable(f"{self.kind} cannot read its source: {error}") from error
        except Unreachable as error:
            stream.cannot_see(error)
            raise
        stream.sees(caught_up=self.catches_up)
        # A poll that does not count its records is taken to have read one for each event.
        if counts.read == read:
            counts.read += counts.added - added


def keep_trying(recording: Recording, attempt: Callable[[], None], pause_seconds: float) -> None:
    """Call `attempt` and commit, with a pause in between, until the run is over.

    An `Unreachable` source is tried again. It is an error only if it never answered.
    """
    failure, has_answered = None, False
    with suppress(Interrupted):
        while True:
            try:
                attempt()
                has_answered = True
            except Unreachable as error:
                failure = error
                if not recording.once:
                    recording.warn(f"{error}; still trying")
            recording.commit()
            if not recording.once:
                recording.pause(pause_seconds)
            if recording.once or recording.is_over():
                break
    has_answered |= recording.counts.read > 0 and not recording.once
    if failure and not has_answered and not recording.is_interrupted():
        raise failure
