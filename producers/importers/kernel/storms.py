"""Folds a storm of link flaps into one fault with a count, as repeats of an Xid are.

A bad cable can go down and up several times a second for days, and each flap would be three events.
The first ten in a row stay as they are. From then on, a link that goes down again within a minute
has not recovered: its fault stays open, counts the downs, and has the attribute `storm`. The
recovery that it waited with ends it, once a minute has passed in peace.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from fabriclog.producers.importers.kernel.records import Boot, Burst, KernelRecord, RecoverySeen
from fabriclog.schemas.times import MINUTE

STORM = ("storm", "true")

_FLAPS_KEPT_APART = 10
_CALM = MINUTE


def can_flap(burst: Burst) -> bool:
    return burst.symptom.code in ("link", "cable")


def is_storm(burst: Burst) -> bool:
    return STORM in burst.symptom.attrs


def _is_before(boot: Boot, up: RecoverySeen) -> bool:
    """A reader that starts anew tells of the present boot again."""
    is_its_own = boot.boot_id is not None and boot.boot_id == up.at.boot_id
    return boot.host == up.host and up.time <= boot.time and not is_its_own


@dataclass
class _Flaps:
    """One link's latest fault, how many came in a row, and the recovery after it."""

    burst: Burst
    count: int
    up: RecoverySeen | None = None
    is_up_withheld: bool = False


class StormFolder:
    """Passes a log's records on in their order, less those that a storm stands for.

    `is_held` says whether the log already has a recovery. Such a flap is never folded.
    """

    def __init__(self, is_held: Callable[[RecoverySeen], bool] = lambda _: False) -> None:
        self._is_held = is_held
        self._links: dict[str, _Flaps] = {}

    def fold(self, records: Iterable[KernelRecord]) -> Iterator[KernelRecord]:
        """All of a log that ends."""
        for record in records:
            yield from self.feed(record)
        yield from self.release(lambda _: True)

    def feed(self, record: KernelRecord) -> Iterator[KernelRecord]:
        if isinstance(record, Burst) and can_flap(record):
            yield from self._down(record)
        elif isinstance(record, RecoverySeen):
            yield from self._up(record)
        else:
            if isinstance(record, Boot):
                yield from self.release(partial(_is_before, record))
            yield record

    def release(self, is_final: Callable[[RecoverySeen], bool]) -> Iterator[RecoverySeen]:
        """The withheld recoveries that have turned out to last."""
        for fault, flaps in list(self._links.items()):
            if flaps.is_up_withheld and flaps.up and is_final(flaps.up):
                del self._links[fault]
                yield flaps.up

    def calmed_by(self, now: Callable[[str], int]) -> Iterator[RecoverySeen]:
        """Those that have lasted, given the present time of each host."""
        return self.release(lambda up: now(up.host) - up.time > _CALM)

    def withheld(self, fault: str) -> RecoverySeen | None:
        flaps = self._links.get(fault)
        return flaps.up if flaps and flaps.is_up_withheld else None

    def resume(self, burst: Burst, withheld: RecoverySeen | None) -> None:
        """Go on with a fault that an earlier run left open."""
        if withheld or is_storm(burst):
            self._links[burst.fault] = _Flaps(
                burst, _FLAPS_KEPT_APART + 1, withheld, bool(withheld)
            )

    def _down(self, burst: Burst) -> Iterator[KernelRecord]:
        last = self._links.get(burst.fault)
        is_in_a_row = last and last.up and 0 <= burst.first.time - last.up.time <= _CALM
        if last and last.up and last.is_up_withheld:
            if is_in_a_row:
                storm, last.up, last.is_up_withheld = last.burst, None, False
                if not is_storm(storm):
                    storm.symptom = storm.symptom._replace(attrs=(*storm.symptom.attrs, STORM))
                    storm.lines = 1
                storm.last, storm.lines = burst.first.time, storm.lines + 1
                return
            yield last.up
        self._links[burst.fault] = _Flaps(burst, last.count + 1 if last and is_in_a_row else 1)
        yield burst

    def _up(self, recovery: RecoverySeen) -> Iterator[KernelRecord]:
        is_withheld = False
        for flaps in self._links.values():
            if recovery.mends(flaps.burst):
                if flaps.up is None:
                    flaps.count *= not self._is_held(recovery)
                    flaps.up, flaps.is_up_withheld = recovery, flaps.count > _FLAPS_KEPT_APART
                is_withheld |= flaps.is_up_withheld
        if not is_withheld:
            yield recovery
