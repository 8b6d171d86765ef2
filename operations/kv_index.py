"""`kv_index`: which holder has the longest prefix of a prompt, kept current from the log.

The index starts from the projections, and one thread then applies each event as it arrives. That is
right while a holder's events come in replay order and all have effect. A second thread checks the
index against the projections, and loads again the holders for which that did not hold.
"""

import asyncio
import logging
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import pyarrow as pa
from platformdirs import user_cache_path

from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.operations.recorder import Recorder
from fabriclog.operations.subscribe import subscribe
from fabriclog.replay.state import State
from fabriclog.schemas.errors import FabriclogError, LogUnavailable
from fabriclog.schemas.model import KV_DELTAS
from fabriclog.schemas.signals import Lost
from fabriclog.schemas.validation import check_field
from fabriclog.subscription.kv_caches import HolderBlocks
from fabriclog.subscription.kv_prefixes import PrefixIndex, PrefixMatch
from fabriclog.subscription.kv_snapshot import KvSnapshot
from fabriclog.subscription.subscription import Subscription

logger = logging.getLogger("fabriclog")

_COLUMNS = (
    *("source", "epoch", "seq", "clock", "type", "fact"),
    *("holder", "tier", "group", "version", "hash_space", "blocks"),
)
_UNSIGNED = 2**64 - 1
_WAIT_SECONDS, _TICK_SECONDS, _ROUTINE_CHECK_SECONDS = 1.0, 0.1, 10.0
# A check competes with lookups for the interpreter, so a rest follows that is this much longer.
_REST = 3

KvEvent = dict[str, Any]


def kv_index(home: PathLike | None = None, log: str | None = None) -> "KvIndex":
    """An index of the log's KV blocks, to be entered with `with` or `async with`.

    It keeps projections in `home`, and resumes from them. For a Kafka log with no home, they are in
    the user's cache folder.
    """
    where = locate(home, log)
    if where.log_url and not (home or os.environ.get("FABRICLOG_HOME")):
        folder = f"kv-index-{zlib.crc32(where.log_url.encode()):08x}"
        where = Location(user_cache_path("fabriclog") / folder, where.log_url)
    return KvIndex(where)


class KvIndex:
    """Who has which KV blocks now. Any thread or task may ask it."""

    def __init__(self, location: Location) -> None:
        self._recorder = Recorder(location)
        self._prefixes = PrefixIndex()
        self._changing, self._checking = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []
        self._feed: Subscription[pa.Table] | None = None
        self._last_clocks: dict[str, int] = {}
        # The latest snapshot, and for each holder the one that it was loaded from.
        self._snapshot: KvSnapshot | None = None
        self._loaded_from: dict[str, KvSnapshot] = {}
        # What has come since the check that is under way began.
        self._meanwhile: list[KvEvent] | None = None
        self._disordered: set[str] = set()
        self._wants_check = self._lost_records = self._is_following = False
        self._voids = 0
        self._lacks: tuple[str, ...] = ()
        self._failure: str | None = None

    def longest_prefix(self, blocks: Iterable[int], hash_space: str = "") -> list[PrefixMatch]:
        """Each holder and tier that has the first block, the longest unbroken prefix first."""
        blocks = list(blocks)
        try:
            unsigned = [block & _UNSIGNED for block in blocks]
        except (TypeError, OverflowError):
            unsigned = [block & _UNSIGNED for block in check_field("blocks", blocks)]
        return self._prefixes.longest(unsigned, hash_space or "")

    @property
    def doubts(self) -> tuple[str, ...]:
        """Why its answers may be wrong, in sentences. Empty when nothing is known to be amiss."""
        doubts = {
            "it is not following the log: enter it with `with`": not self._is_following,
            "events came out of order, and are being folded in": bool(self._disordered),
            "an epoch was voided, and that is being folded in": self._voids > 0,
        }
        own = (doubt for doubt, holds in doubts.items() if holds)
        return (*filter(None, [self._failure]), *self._lacks, *own)

    @property
    def complete(self) -> bool:
        """Whether there are no `doubts`."""
        return not self.doubts

    @property
    def lag(self) -> int:
        """How many records of the log it has yet to read. It asks the log."""
        return self._feed.lag if self._feed else 0

    def catch_up(self) -> None:
        """Return once it has all that the log had at the call, as `kv_blocks` would."""
        self._check(everything=True)

    def __enter__(self) -> Self:
        try:
            self._recorder.require_home()
            self._check(everything=True)
        except BaseException:
            self.close()
            raise
        for work in (self._follow, self._keep_checking):
            thread = threading.Thread(target=self._guarded, args=[work], daemon=True)
            self._threads.append(thread)
            thread.start()
        self._is_following = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def close(self) -> None:
        """Stop following the log."""
        self._is_following = False
        self._closed.set()
        for thread in self._threads:
            thread.join()
        if self._feed:
            self._feed.close()
        self._recorder.close()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            logger.exception("the KV index no longer follows the log")
            self._failure = f"it no longer follows the log: {error}"
            self._closed.set()

    def _follow(self) -> None:
        while self._feed and not self._closed.is_set():
            item = self._feed.poll(_TICK_SECONDS)
            if isinstance(item, pa.Table):
                self._take(item.select(_COLUMNS).to_pylist())
            elif item is not None:
                with self._changing:
                    self._lacks += (f"events may be missing: {item}",)
                    self._wants_check = True
                    self._lost_records |= isinstance(item, Lost)

    def _take(self, events: list[KvEvent]) -> None:
        with self._changing:
            self._wants_check |= any(each["fact"] or not each["holder"] for each in events)
            # A late event may be one that was missing.
            self._wants_check |= bool(self._lacks)
            self._voids += sum(each["type"] == "source.voided" for each in events)
            events = [each for each in events if each["holder"]]
            if self._meanwhile is not None:
                self._meanwhile += events
            for event in self._lacked(events):
                self._prefixes.apply(event)

    def _lacked(self, events: Iterable[KvEvent]) -> Iterator[KvEvent]:
        """Those that their holder has yet to fold in. It notes whose come out of order."""
        voided = self._snapshot.voided if self._snapshot else ()
        for event in events:
            holder = event["holder"]
            if (event["source"], event["epoch"]) in voided:
                continue
            if (loaded := self._loaded_from.get(holder)) and loaded.has(event):
                continue
            last = self._last_clocks.get(holder, 0)
            if event["clock"] <= last:
                self._disordered.add(holder)
            self._last_clocks[holder] = max(last, event["clock"])
            yield event

    def _keep_checking(self) -> None:
        rested_at = checked_at = time.monotonic()
        while not self._closed.wait(_TICK_SECONDS):
            began = time.monotonic()
            is_due = (
                self._wants_check
                or self._disordered
                or began >= checked_at + _ROUTINE_CHECK_SECONDS
            )
            if is_due and began >= rested_at:
                try:
                    self._check(everything=False)
                except FabriclogError as error:
                    self._lacks, self._wants_check = (f"it could not be checked: {error}",), True
                checked_at = time.monotonic()
                rested_at = checked_at + _REST * (checked_at - began)

    def _check(self, *, everything: bool) -> None:
        """Load again, from the projections, all holders or those that may have gone wrong."""
        with self._checking:
            with self._changing:
                suspects, everything = set(self._disordered), everything or self._lost_records
                self._meanwhile, self._wants_check, self._lost_records = [], False, False
                signalled, voids = len(self._lacks), self._voids
            try:
                with self._recorder.at("head") as state:
                    lacks = _lacks_of(state)
                    if self._feed and state.coverage.stale:
                        # The index is ahead of these projections, so they cannot correct it.
                        raise LogUnavailable(" ".join(lacks))
                    snapshot = KvSnapshot(state)
                    names = None if everything else self._changed_in(snapshot, suspects)
                    if names is None or names:
                        snapshot.load(names)
                    self._feed = self._feed or _feed_from(state)
                with self._changing:
                    self._replace(snapshot, names)
                    self._lacks = (*lacks, *self._lacks[signalled:])
                    self._voids -= voids
            finally:
                self._meanwhile = None

    def _changed_in(self, snapshot: KvSnapshot, suspects: set[str]) -> set[str] | None:
        """The holders to load again, or None for all."""
        before = self._snapshot
        if before is None or (before.conflicts, before.voided) != (
            snapshot.conflicts,
            snapshot.voided,
        ):
            return None
        return suspects | {
            name for name, _ in before.irregular.items() ^ snapshot.irregular.items()
        }

    def _replace(self, snapshot: KvSnapshot, names: set[str] | None) -> None:
        if names is None:
            names = {*self._prefixes.holders, *snapshot.holders, *snapshot.last_clocks}
        loaded = {name: snapshot.holders.pop(name, HolderBlocks()) for name in names}
        for name in names:
            self._loaded_from[name] = snapshot
            self._last_clocks[name] = snapshot.last_clocks.get(name, 0)
        self._snapshot = snapshot
        self._disordered -= names
        since = (each for each in self._meanwhile or () if each["holder"] in names)
        for event in self._lacked(since):
            loaded[event["holder"]].apply(event)
        for name, blocks in loaded.items():
            self._prefixes.replace(name, blocks)


def _feed_from(state: State) -> Subscription[pa.Table]:
    types = (*KV_DELTAS, "source.voided")
    return subscribe(start=state, types=types, batches=True, wait_seconds=_WAIT_SECONDS)


def _lacks_of(state: State) -> tuple[str, ...]:
    coverage = state.coverage
    return () if coverage.topics["kv"] and not coverage.stale else coverage.notes
