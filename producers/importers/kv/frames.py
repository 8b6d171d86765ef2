"""The frames that vLLM, SGLang and Mooncake Store publish about their KV caches, in every release's layout.

Token ids are never decoded, and no message quotes a payload, as it holds users' prompts.
"""

import math
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.parsers.row_times import unit_by_size
from fabriclog.schemas.times import SECOND

END_OF_REPLAY = 2**64 - 1
WRITTEN, EVICTED, CLEARED = "kv.written", "kv.evicted", "kv.cleared"
# A gap has at most so many events, so that a damaged number cannot use up an epoch's.
LOST_BATCHES_MAX = 1_000_000

_SEQ_BYTES = _HASH_BYTES = 8
_SIGN, _WRAP = 2**63, 2**64
# At ten bytes each, these fit in one event.
_BLOCKS_MAX = 50_000
_UNDECODABLE = (msgspec.MsgspecError, ValueError, RecursionError)

_Hash = int | Annotated[bytes, Meta(min_length=1)]
_Medium = Annotated[str, Meta(max_length=256)] | None
_Rank = Annotated[int, Meta(ge=0, lt=2**16)] | None
_SKIPPED = Raw()


class Unreadable(ValueError):
    """A message is not in any known layout."""

    pass


class Change(Struct, gc=False):
    """One event of the log. Blocks are signed, as the log holds them."""

    type: str
    blocks: list[int] | None = None
    parent: int | None = None
    tier: str | None = None
    group: str | None = None
    is_remote: bool = False


class Batch(NamedTuple):
    """The changes that one message tells of.

    `unknown` counts events of types that a later release has added.
    """

    time: int | None
    rank: int
    changes: list[Change]
    unknown: int
    first_seq: int = 0
    """The number with which its publisher begins."""


class _Stored(Struct, tag="BlockStored", gc=False):
    block_hashes: list[_Hash]
    parent_block_hash: _Hash | None = None
    token_ids: Raw = _SKIPPED
    block_size: Raw = _SKIPPED
    lora_id: Raw = _SKIPPED
    medium: _Medium = None
    lora_name: Raw = _SKIPPED
    extra_keys: Raw = _SKIPPED
    group_idx: int | None = None
    kv_cache_spec_kind: Raw = _SKIPPED
    kv_cache_spec_sliding_window: Raw = _SKIPPED
    locality: Raw = _SKIPPED


class _Removed(Struct, tag="BlockRemoved", gc=False):
    block_hashes: list[_Hash]
    medium: _Medium = None
    group_idx: int | None = None
    locality: Raw = _SKIPPED


class _Cleared(Struct, tag="AllBlocksCleared", gc=False):
    pass


class _StoredArray(_Stored, tag="BlockStored", array_like=True):
    pass


class _RemovedArray(_Removed, tag="BlockRemoved", array_like=True):
    pass


class _ClearedArray(_Cleared, tag="AllBlocksCleared", array_like=True):
    pass


class _StoreEvent(Struct, gc=False):
    """Mooncake Store's own fields, which are all that it sends unless it is to imitate vLLM."""

    event_type: str
    seq_hashes: list[_Hash] | None = None
    parent_hash: _Hash | None = None
    medium: _Medium = None


class _Tag(Struct):
    type: str


class _TagArray(_Tag, array_like=True):
    pass


class _Envelope(Struct, gc=False):
    ts: float
    events: Raw
    data_parallel_rank: _Rank = None
    attn_dp_rank: _Rank = None


class _EnvelopeArray(Struct, array_like=True, gc=False):
    ts: float
    events: Raw
    rank: _Rank = None


_Maps = _Stored | _Removed | _Cleared
_Arrays = _StoredArray | _RemovedArray | _ClearedArray
_KNOWN_TAGS = ("BlockStored", "BlockRemoved", "AllBlocksCleared")
_decode_envelope = msgspec.msgpack.Decoder(_EnvelopeArray).decode
_EVENT_LISTS = (msgspec.msgpack.Decoder(list[_Maps]), msgspec.msgpack.Decoder(list[_Arrays]))


def split_frames(frames: list[bytes]) -> tuple[int, bytes]:
    """The sequence number and the payload, which come last on both sockets in every release."""
    if len(frames) < 2 or len(frames[-2]) != _SEQ_BYTES:
        raise Unreadable("a message does not end with an 8-byte sequence number and a payload")
    return int.from_bytes(frames[-2]), frames[-1]


def read_batch(payload: bytes) -> Batch:
    try:
        seconds, raw_events, rank = _open_envelope(payload)
        events = _decode_events(raw_events)
    except _UNDECODABLE:
        raise Unreadable("a payload is no batch of KV events in a known layout") from None
    changes: list[Change] = []
    for event in events:
        if isinstance(event, _Cleared):
            changes.append(Change(CLEARED))
        elif event is not None:
            _add_changes(event, changes)
    unit = float(unit_by_size(seconds)) if math.isfinite(seconds) else SECOND
    time = round(seconds * unit) if 0 <= seconds < TIME_LIMIT / unit else None
    # Only Mooncake Store counts milliseconds, and it numbers its batches from 1.
    return Batch(time, rank or 0, changes, events.count(None), int(unit != SECOND))


def holder_of(engine: str, rank: int) -> str:
    """The name of a cache. Each data-parallel rank has one of its own."""
    return f"{engine}/dp{rank}" if rank else engine


def _open_envelope(payload: bytes) -> tuple[float, Raw, int | None]:
    try:
        array = _decode_envelope(payload)
        return array.ts, array.events, array.rank
    except msgspec.ValidationError:
        named = msgspec.msgpack.decode(payload, type=_Envelope)
        return named.ts, named.events, named.data_parallel_rank or named.attn_dp_rank


def _decode_events(raw: Raw) -> list[Any]:
    for decoder in _EVENT_LISTS:
        try:
            return decoder.decode(raw)
        except msgspec.ValidationError:
            continue
    return [_decode_event(one) for one in msgspec.msgpack.decode(raw, type=list[Raw])]


def _decode_event(raw: Raw) -> Any:
    """One event in either layout, or None if its type is unknown."""
    layout: Any
    with suppress(msgspec.ValidationError):
        return _as_vllms(msgspec.msgpack.decode(raw, type=_StoreEvent))
    try:
        tag, layout = msgspec.msgpack.decode(raw, type=_Tag).type, _Maps
    except msgspec.ValidationError:
        tag, layout = msgspec.msgpack.decode(raw, type=_TagArray).type, _Arrays
    return msgspec.msgpack.decode(raw, type=layout) if tag in _KNOWN_TAGS else None


def _as_vllms(event: _StoreEvent) -> _Maps | None:
    match event.event_type:
        case "stored":
            return _Stored(event.seq_hashes or [], event.parent_hash, medium=event.medium)
        case "removed":
            return _Removed(event.seq_hashes or [], event.medium)
    return _Cleared() if event.event_type == "cleared" else None


def _add_changes(event: _Stored | _Removed, changes: list[Change]) -> None:
    blocks = _signed(event.block_hashes)
    group = None if event.group_idx is None else str(event.group_idx)
    type_name, parent = EVICTED, None
    place = event.medium, group, len(event.locality) > 1 and b"REMOTE" in bytes(event.locality)
    if isinstance(event, _Stored):
        type_name = WRITTEN
        if event.parent_block_hash is not None:
            [parent] = _signed([event.parent_block_hash])
    while len(blocks) > _BLOCKS_MAX:
        piece, blocks = blocks[:_BLOCKS_MAX], blocks[_BLOCKS_MAX:]
        changes.append(Change(type_name, piece, parent, *place))
        parent = piece[-1] if type_name == WRITTEN else None
    if blocks:
        changes.append(Change(type_name, blocks, parent, *place))


def _signed(hashes: list[int | bytes]) -> list[int]:
    """The hashes as signed 64-bit integers.

    A digest stands for its last 64 bits, which is what the engine sends as an integer.
    """
    return [
        (one if one < _SIGN else one - _WRAP)
        if isinstance(one, int)
        else int.from_bytes(one[-_HASH_BYTES:], signed=len(one) >= _HASH_BYTES)
        for one in hashes
    ]
