"""Collectors that poll: the loop that they share, and a way to make one from a single function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fabriclog.producers.collectors.command import CollectorCommand, Interval
from fabriclog.producers.collectors.programs import Interrupted
from fabriclog.producers.collectors.session import Recording, Unreachable
from fabriclog.producers.collectors.settings import positive_seconds


def polling_collector(
    name: str, poll: Callable[..., None], *, interval: float = 30
) -> CollectorCommand:
    """Declare `fabriclog collect NAME`, which calls `poll` again and again.

    `poll` takes a `Recording`, and adds events to it. Its other parameters become the command's, as
    in `CollectorCommand`, and its docstring is the help. `interval` is the default of `--interval`.
    A poll that raises `OSError` or `Unreachable` is tried again at the next interval.
    """

    def create(*arguments: Any, interval: float = interval, **options: Any) -> _Poller:
        pause = positive_seconds("--interval", interval)
        return _Poller(name, name, lambda recording: poll(recording, *arguments, **options), pause)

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

    def follow(self, recording: Recording) -> None:
        keep_trying(recording, partial(self._poll_once, recording), self.interval)

    def _poll_once(self, recording: Recording) -> None:
        counts = recording.counts
        read, added = counts.read, counts.added
        try:
            self.poll(recording)
        except OSError as error:
            raise Unreachable(f"{self.kind} cannot read its source: {error}") from error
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
