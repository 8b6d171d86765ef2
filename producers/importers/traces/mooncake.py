"""Mooncake's request traces, replayed through one cache. Times are relative milliseconds."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    Options,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.options import HOLDER, TZ, whole_number
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_rows
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.times import MILLISECOND
from fabriclog.schemas.validation import check_field

_NAME = "mooncake"
_BLOCK_TOKENS = 512


class TraceRequest(NamedTuple):
    """One request of a trace, with the hashes of its prompt's blocks."""

    name: str
    time: int
    tokens: int
    blocks: list[int]
    attrs: dict[str, str]
    where: str
    # The import that brought it, if it is in the log.
    epoch: Epoch | None = None


def recognises(head: list[str]) -> bool:
    return has_json_keys(head, ("timestamp", "input_length", "hash_ids"))


def parse(file: Input) -> Iterator[TraceRequest]:
    occurrences: Counter[str] = Counter()
    for row in json_rows(file):
        time, tokens = row.time("timestamp", MILLISECOND), row.count("input_length")
        blocks = row.blocks("hash_ids")
        if abs(len(blocks) * _BLOCK_TOKENS - tokens) > _BLOCK_TOKENS:
            message = f"hit_tokens assumes blocks of {_BLOCK_TOKENS} tokens, unlike this request"
            file.warn(message, row.line)
        output = str(row.count("output_length")) if row.has("output_length") else ""
        # Requests have no id, and the same one can come twice in a millisecond.
        content = fingerprint(time, tokens, blocks, output)
        occurrences[content] += 1
        attrs = {"output_length": output} if output else {}
        yield TraceRequest(
            f"{content}-{occurrences[content]}", time, tokens, blocks, attrs, row.where
        )


def relate(files: list[ParsedFile[TraceRequest]], context: ImportContext) -> Iterator[Draft]:
    cache = _Cache(context.options)
    requests = _logged_requests(cache, context)
    pruned_until = context.history.kv_horizon().times.get(_NAME)
    if pruned_until is not None and (requests or not context.options.holder):
        yield from _nothing_new(files, requests, pruned_until, cache)
        return
    for file in files:
        in_order = sorted(file.records, key=lambda request: request.time)
        if _is_another_trace(requests, in_order):
            raise InvalidInput(
                f"{file.name}: the holder {cache.holder!r} has requests of the same hours in "
                "which the same block ids follow other blocks, so this is another trace: "
                "import it with its own --holder"
            )
        requests = _merged(requests, in_order)

    # What a request hits depends on all before it, so imports that lacked those are done again.
    first_new = next((i for i, one in enumerate(requests) if one.epoch is None), len(requests))
    outdated = {request.epoch for request in requests[first_new:] if request.epoch}
    given = {request.name for file in files for request in file.records}
    last: list[Draft] = []
    for index, request in enumerate(requests):
        drafts = list(cache.serve(request))
        if index == first_new and last and last[0].time == request.time:
            # A trace that was split inside one instant keeps its order across the split.
            drafts[0] = drafts[0]._replace(follows=(last[0].fact,))
        last = drafts[-1:]
        if request.name in given or request.epoch in outdated:
            yield from drafts
    for epoch in sorted(outdated):
        why = "its hits and writes were worked out without the earlier requests of this import"
        context.warnings.append(f"this import replaces {epoch} and voids it: {why}")
        fields = {"voided_source": epoch.source, "voided_epoch": epoch.epoch, "message": why}
        fact = natural_key(_NAME, "voided", *epoch)
        yield draft(str(epoch), "source.voided", requests[-1].time, fact, (), **fields)


def _nothing_new(
    files: list[ParsedFile[TraceRequest]], known: list[TraceRequest], until: int, cache: "_Cache"
) -> Iterator[Draft]:
    """The drafts of a trace that is imported again, after its start was pruned. None is added."""
    names = {request.name for request in known}
    for file in files:
        for request in sorted(file.records, key=lambda request: request.time):
            if request.time > until and request.name not in names:
                raise InvalidInput(
                    f"{request.where}: what this request hits depends on earlier ones, which were "
                    "pruned: import it with a new --holder"
                )
            yield from cache.serve(request)


def _logged_requests(cache: "_Cache", context: ImportContext) -> list[TraceRequest]:
    fields = ["request", "tokens", "blocks", "attrs"]
    requests = []
    for read in context.history.events("kv.read", cache.fact_prefix, fields):
        attrs, epoch = dict(read["attrs"]), Epoch(read["source"], read["epoch"])
        if (size := attrs.get("cache_blocks")) != cache.attrs.get("cache_blocks"):
            was = f"with --cache-blocks {size}" if size else "without --cache-blocks"
            raise InvalidInput(
                f"the holder {cache.holder!r} was imported {was}: "
                "keep to that, or name another --holder"
            )
        blocks = check_field("blocks", read["blocks"] or [])
        requests.append(
            TraceRequest(
                read["request"], read["time"], read["tokens"], blocks, attrs, str(epoch), epoch
            )
        )
    return requests


def _merged(known: list[TraceRequest], given: list[TraceRequest]) -> list[TraceRequest]:
    """Both in one order. At one instant, a new request goes before the next one that both have."""
    places = {request.name: index for index, request in enumerate(known)}
    keyed = [((request.time, index, math.inf), request) for index, request in enumerate(known)]
    next_shared = len(known)
    for index, request in reversed(list(enumerate(given))):
        if request.name in places:
            next_shared = places[request.name]
        else:
            keyed.append(((request.time, next_shared, index), request))
    return [request for _, request in sorted(keyed, key=lambda pair: pair[0])]


def _is_another_trace(known: list[TraceRequest], given: list[TraceRequest]) -> bool:
    """Whether the given requests overlap the known ones in time, and are of another trace.

    Each trace numbers its blocks from 0, but within one a block always has the same parent.
    """
    known_names, given_names = ({request.name for request in side} for side in (known, given))
    old = [request for request in known if request.name not in given_names]
    new = [request for request in given if request.name not in known_names]
    if not old or not new or new[0].time >= old[-1].time or old[0].time >= new[-1].time:
        return False
    parents = {block: parent for one in old for parent, block in pairwise([None, *one.blocks])}
    return any(
        parents.get(block, parent) != parent
        for one in new
        for parent, block in pairwise([None, *one.blocks])
    )


class _Cache:
    """A cache that evicts the least recently used block, and touches blocks from the left."""

    def __init__(self, options: Options) -> None:
        size = options.cache_blocks
        self.holder = options.holder or (f"{_NAME}-lru-{size}" if size else _NAME)
        self.fact_prefix = f"{_NAME}/{natural_key(self.holder)}/"
        self.attrs = {"cache_blocks": str(size)} if size else {}
        self._capacity = size or math.inf
        self._resident: OrderedDict[int, None] = OrderedDict()

    def serve(self, request: TraceRequest) -> Iterator[Draft]:
        def event(type_name: str, step: str, **fields: Any) -> Draft:
            follows = [] if step == "read" else [f"{key}/read"]
            fact, time = f"{key}/{step}", request.time
            return draft(request.where, type_name, time, fact, follows, holder=holder, **fields)

        key, holder, blocks = self.fact_prefix + request.name, self.holder, request.blocks
        hits = next((i for i, one in enumerate(blocks) if one not in self._resident), len(blocks))
        yield event(
            "kv.read",
            "read",
            blocks=blocks,
            request=request.name,
            tokens=request.tokens,
            hit_tokens=min(hits * _BLOCK_TOKENS, request.tokens),
            attrs=request.attrs | self.attrs,
        )
        for number, (evicted, places) in enumerate(self._touch(blocks), 1):
            if evicted:
                yield event("kv.evicted", f"evicted-{number}", blocks=evicted)
            is_run = places[-1] - places[0] + 1 == len(places)
            yield event(
                "kv.written",
                f"written-{number}",
                blocks=[blocks[place] for place in places],
                parent_block=blocks[places[0] - 1] if is_run and places[0] else None,
                hash_space=holder,
                request=request.name,
            )

    def _touch(self, blocks: list[int]) -> Iterator[tuple[list[int], list[int]]]:
        """Steps of blocks to evict, and of places in `blocks` to write after that.

        A request that is larger than the cache evicts its own blocks, and so takes several steps.
        """
        evicted: list[int] = []
        written: dict[int, int] = {}
        for place, block in enumerate(blocks):
            if block in self._resident:
                self._resident.move_to_end(block)
                continue
            if len(self._resident) >= self._capacity:
                victim, _ = self._resident.popitem(last=False)
                if victim in written:
                    yield evicted, list(written.values())
                    evicted, written = [], {}
                evicted.append(victim)
            self._resident[block] = None
            written[block] = place
        if written:
            yield evicted, list(written.values())


def _cache_size(given: object) -> int:
    if (blocks := whole_number(given)) < 1:
        raise InvalidEvent(None, f"must be 1 or more, not {blocks}")
    return blocks


_CACHE_BLOCKS = ImportOption(
    "cache_blocks",
    "mooncake: replay an LRU cache of N blocks. Default: no limit.",
    "N",
    _cache_size,
)
FORMAT = Format(
    _NAME, recognises, parse, relate, keeps_order=True, options=(TZ, HOLDER, _CACHE_BLOCKS)
)
