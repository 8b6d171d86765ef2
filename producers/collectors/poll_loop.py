"""The loop of a collector that asks its source again and again."""

from collections.abc import Callable
from contextlib import suppress

from fabriclog.producers.collectors.programs import Interrupted
from fabriclog.producers.collectors.session import Recording, Unreachable


def keep_trying(recording: Recording, attempt: Callable[[], None], pause_seconds: float) -> None:
    """A source that fails is tried again. It is an error only if it never once answered."""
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
