"""The KV cache events of TensorRT-LLM, as its API and `/kv_cache_events` give them in JSON.

They have no times, so they are all put at --observed-at, in their order. Token ids are not kept.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.kv.frames import CLEARED, EVICTED, WRITTEN, holder_of
from fabriclog.producers.importers.kv.lost_batches import gap
from fabriclog.producers.importers.kv.recordings import DEFAULT_ENGINE
from fabriclog.producers.importers.options import HOLDER, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_objects

NAME = "tensorrt-llm"
_TIERS = ("GPU", "CPU")


class CacheEvent(NamedTuple):
    """One event. `blocks` has each hash with the tier that it is in afterwards, if it is in one."""

    where: str
    number: int
    rank: int
    group: str | None
    kind: str
    blocks: list[tuple[int, str | None]]
    parent: int | None = None


def recognises(head: list[str]) -> bool:
    marks = ("num_blocks_per_cache_level", "block_hash", "block_hashes", "parent_hash")
    has_data = all(has_json_keys(head, (key,)) for key in ("event_id", "data"))
    return has_data and any(has_json_keys(head, (key,)) for key in marks)


def parse(file: Input) -> Iterator[CacheEvent]:
    for line, document in json_objects(file):
        top = Fields(file, line, document)
        data, kind = top["data"], top["data"].name("type")
        blocks: list[tuple[int, str | None]] = []
        if kind == "stored":
            blocks = [
                (_hash(one, "block_hash"), _tier(one, "cache_level")) for one in data.each("blocks")
            ]
        elif kind == "removed":
            blocks = [(block, None) for block in _hashes(data, data.values.get("block_hashes"))]
        elif kind == "updated" and data["cache_level"].text("new_value"):
            blocks = [(_hash(data, "block_hash"), _tier(data["cache_level"], "new_value"))]
        elif kind == "updated":
            file.leave_unused("changes of a block's priority")
        elif kind != "created":
            file.pass_over(line, "events of an unknown type were left out")
        parent = _hash(data, "parent_hash") if data.text("parent_hash") else None
        top.name("event_id")
        number, rank = (int(top.quantity(key)) for key in ("event_id", "attention_dp_rank"))
        yield CacheEvent(top.where, number, rank, top.text("window_size"), kind, blocks, parent)


def _hashes(fields: Fields, given: Any) -> list[int]:
    return Row(fields.file, fields.line, {"hashes": given}).blocks("hashes") if given else []


def _hash(fields: Fields, key: str) -> int:
    return _hashes(fields, [fields.name(key)])[0]


def _tier(fields: Fields, key: str) -> str:
    level = int(fields.quantity(key))
    return _TIERS[level] if level < len(_TIERS) else f"level {level}"


def relate(files: list[ParsedFile[CacheEvent]], context: ImportContext) -> Iterator[Draft]:
    engine = context.options.holder or DEFAULT_ENGINE
    if len(files) > 1 and context.options.holder is None:
        context.warn(f"the events name no engine, so all {len(files)} files count as {engine!r}")
    by_rank = defaultdict(list)
    # Each poll's answer is a file, and their names need not sort.
    for file in sorted(files, key=lambda one: [event.number for event in one.records[:1]]):
        for event in file.records:
            by_rank[event.rank].append(event)
    for rank, events in by_rank.items():
        yield from _Cache(holder_of(engine, rank), context).drafts(events)


class _Cache:
    """Follows where each block of one holder is, as a removal names no tier."""

    def __init__(self, holder: str, context: ImportContext) -> None:
        self._holder, self._context = holder, context
        self._prefix, self._time = natural_key(NAME, holder, ""), context.options.observed_at or 0
        self._tiers: dict[tuple[str | None, int], str] = {}
        self._last: tuple[str, ...] = ()
        self._number = -1
        self._has_seen_a_start = False
        self._held: set[str] = set()
        fields = ("type", "clock", "attrs", "blocks", "tier", "group")
        known = (
            event
            for type_name in (WRITTEN, EVICTED, CLEARED)
            for event in context.history.events(type_name, self._prefix, fields)
        )
        for event in sorted(known, key=lambda event: event["clock"]):
            self._last, self._number = (event["fact"],), int(dict(event["attrs"])["seen_until"])
            self._held.add(event["fact"].rpartition("/")[0])
            if event["type"] == CLEARED:
                self._has_seen_a_start = True
                self._tiers.clear()
            for block in event["blocks"] or ():
                self._tiers.pop(place := (event["group"], block - (block >> 63 << 64)), None)
                if event["type"] == WRITTEN:
                    self._tiers[place] = event["tier"]

    def drafts(self, events: list[CacheEvent]) -> Iterator[Draft]:
        attrs, run = {"seen_until": str(events[-1].number)}, 0
        for index, event in enumerate(events):
            if event.number > self._number + 1:
                lost = self._number + 1, event.number, self._time
                yield from gap(NAME, self._holder, *lost, self._context)
            # A restart numbers its events afresh, and may well repeat the earlier run's.
            run += event.kind == "created" and index > 0
            # Every run is created alike, so its first change tells one from another.
            own = events[index : index + 1 + (event.kind == "created")]
            mark = fingerprint([(one.kind, one.group, one.blocks) for one in own])
            key = self._prefix + natural_key(run, event.number, mark)
            before, self._number = self._number, event.number
            if key in self._held:
                self._context.already_had += 1
                continue
            if event.kind == "created":
                # A start that follows an earlier start is a restart, and no old poll.
                may_be_old = not self._has_seen_a_start
                self._has_seen_a_start = True
            else:
                may_be_old = bool(event.blocks)
            if may_be_old and event.number <= before:
                self._context.warn(
                    f"{self._holder}: event {event.number} follows event {before}, which is right "
                    "only if the engine restarted. If the file is an earlier poll, void these "
                    "imports, and import the files together"
                )
            self._held.add(key)
            for place, (type_name, fields) in enumerate(self._changes(event)):
                fields |= {"holder": self._holder, "attrs": attrs}
                yield draft(
                    event.where, type_name, self._time, f"{key}/{place}", self._last, **fields
                )
                self._last = (f"{key}/{place}",)

    def _changes(self, event: CacheEvent) -> Iterator[tuple[str, dict[str, Any]]]:
        if event.kind == "created":
            self._tiers.clear()
            yield CLEARED, {}
        gone, stored = defaultdict(list), defaultdict(list)
        for block, tier in event.blocks:
            before = self._tiers.pop((event.group, block), None)
            if tier is None or (before and before != tier):
                gone[before or _TIERS[0]].append(block)
            if tier is not None:
                self._tiers[event.group, block] = tier
                stored[tier].append(block)
        for tier, blocks in gone.items():
            yield EVICTED, {"blocks": blocks, "tier": tier, "group": event.group}
        for tier, blocks in stored.items():
            # A version makes it one copy, however often the engine announces it.
            fields = {"blocks": blocks, "tier": tier, "group": event.group, "version": 0}
            yield WRITTEN, fields | {"parent_block": event.parent}


FORMAT = Format(
    NAME, recognises, parse, relate, keeps_order=True, options=(TZ, HOLDER, OBSERVED_AT)
)
