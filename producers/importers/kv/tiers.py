"""What an engine's events mean for each tier of its cache."""

from collections.abc import Iterable, Iterator

from fabriclog.producers.importers.format import ImportOption
from fabriclog.producers.importers.kv.frames import CLEARED, WRITTEN, Change
from fabriclog.producers.importers.options import one_of

REMOTE = "REMOTE"
"""The tier of blocks that an engine can reach, and that another machine holds."""

# vLLM's STORAGE and SGLang's DISK and EXTERNAL outlast the process.
_OUTLAST_A_RESTART = frozenset(("STORAGE", "DISK", "EXTERNAL", REMOTE))
# Only vLLM's pool on the GPU sends a reset, which leaves its offloaded blocks alone.
_OUTLAST_A_RESET = _OUTLAST_A_RESTART | {"CPU"}

REPEATS = ImportOption(
    "repeats",
    "kv-events: what a second store of a held block is. hits suits kv_cache_report_mode=full.",
    "copies|hits",
    lambda given: one_of(("copies", "hits"), given),
)


class Tiers:
    """The tiers that one holder has written to, by which its clears are narrowed."""

    def __init__(self, seen: Iterable[str] = ()) -> None:
        self.seen = set(seen)

    def changes(self, told: Iterable[Change]) -> Iterator[tuple[int, Change]]:
        """The changes to record, each with the index of the one that it stands for."""
        for index, change in enumerate(told):
            if change.type == CLEARED:
                yield from ((index, one) for one in self._clears(_OUTLAST_A_RESET))
                continue
            if change.is_remote:
                change = Change(change.type, change.blocks, change.parent, REMOTE, change.group)
            if change.type == WRITTEN:
                self.seen.add(change.tier or "")
            yield index, change

    def recorded(self, told: Iterable[Change]) -> list[Change]:
        return [change for _, change in self.changes(told)]

    def restart(self) -> list[Change]:
        return self._clears(_OUTLAST_A_RESTART)

    def _clears(self, kept: frozenset[str]) -> list[Change]:
        # Blocks with no tier cannot be cleared by themselves.
        if self.seen.isdisjoint(kept) or "" in self.seen:
            return [Change(CLEARED)]
        return [Change(CLEARED, tier=tier) for tier in sorted(self.seen - kept | {"GPU"})]
