"""Opens as little of a log as a collector needs to place its history.

A collector may run on every node, and must not project the whole cluster's KV events there. So a
home's own projections are used only where they are nearly up to date. Otherwise the control topic
and the history's own topics are projected into a folder that is then deleted.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log, Offsets, topic_of
from fabriclog.operations.import_history import PastEventsInLog
from fabriclog.operations.location import Location
from fabriclog.producers.importers.format import PastEvents
from fabriclog.projections.pipeline.projector import project
from fabriclog.projections.store.home import Home
from fabriclog.replay.cuts.coverage import LogStatus
from fabriclog.replay.state import State
from fabriclog.schemas.errors import LogError, StoreError

_PROJECTOR_WAIT_SECONDS = 20
# The home's projections keep what they read, so they may take somewhat longer to catch up.
_HOME_SHARE = 2


@contextmanager
def read_past(where: Location, topics: Collection[str]) -> Iterator[PastEvents]:
    """What the log has of these topics, and its rounds. It raises if not even those can be read."""
    with ExitStack() as stack:
        log = stack.enter_context(closing(open_log(where.home, where.log_url, create=True)))
        # A log that is down is waited for here, and not again on each way to read it.
        end = log.end()
        # KV events are too many to look through, and one that is added twice has effect once.
        wanted = {"control", *topics} - {"kv"}
        home = _own_home(where, log, end, wanted) or _scratch_home(stack, log, wanted)
        state = stack.enter_context(State(home.newest(), "head", LogStatus()))
        yield PastEventsInLog(state)


def _own_home(where: Location, log: Log, end: Offsets, wanted: set[str]) -> Home | None:
    """The home's projections, brought up to date, unless that is the dearer way or fails."""
    home = Home(where.home)
    try:
        if home.has_projections():
            with closing(home.newest()) as generation:
                reached = generation.manifest.offsets
        elif where.log_url:
            return None
        else:
            reached = {}
        part = _SomeTopics(log, wanted)
        if _records(reached, end) > _HOME_SHARE * _records(part.start(), part.end()):
            return None
        project(home, log, wait_seconds=_PROJECTOR_WAIT_SECONDS)
    except (LogError, StoreError):
        return None
    return home


def _scratch_home(stack: ExitStack, log: Log, wanted: set[str]) -> Home:
    try:
        home = Home(Path(stack.enter_context(TemporaryDirectory(prefix="fabriclog-past-"))))
        project(home, cast(Log, _SomeTopics(log, wanted)), skip_lost=True)
    except OSError as error:
        raise StoreError(f"cannot use a temporary folder: {error}") from error
    except LogError:
        if wanted == {"control"}:
            raise
        # A producer's rights cover only the control topic, which is enough to place events.
        return _scratch_home(stack, log, {"control"})
    return home


def _records(start: Offsets, end: Offsets) -> int:
    return sum(at - start.get(partition, 0) for partition, at in end.items())


class _SomeTopics:
    """A log whose other topics seem empty."""

    def __init__(self, log: Log, topics: set[str]) -> None:
        self._log, self._topics = log, topics

    def start(self) -> Offsets:
        return self._narrowed(self._log.start())

    def end(self) -> Offsets:
        return self._narrowed(self._log.end())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    def _narrowed(self, offsets: Offsets) -> Offsets:
        return {name: at for name, at in offsets.items() if topic_of(name) in self._topics}
