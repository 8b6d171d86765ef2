"""The KV fold's input: events and seeds in one narrow form, called steps, and the way back to spans.

A step has its event's stamp, cache and blocks, and a `delta`: 1 for a write, -1 for an eviction, 0
for a clear, and for a seed its copies. Texts are dictionaries, so the fold only sees their codes.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.folds.kv_fold import Spans
from fabriclog.schemas.model import KV_DELTAS

_TEXT = pa.dictionary(pa.int32(), pa.string())
_STAMP = ("source", "epoch", "seq", "clock", "time")
STEPS = pa.schema(
    dict.fromkeys(("holder", "tier", "group", "hash_space", "model", "source"), _TEXT)
    | dict.fromkeys(("epoch", "seq", "clock", "time", "version", "bytes"), pa.int64())
    | {"blocks": pa.list_(pa.uint64()), "delta": pa.int32(), "is_seed": pa.bool_()}
)
EVENT_COLUMNS = ["type", *STEPS.names[:-2]]
_EMPTY_BY_DEFAULT = ("tier", "group", "hash_space")


def steps_of_table(events: pa.Table) -> Iterable[pa.RecordBatch]:
    return map(steps_of_events, events.select(EVENT_COLUMNS).to_batches())


def steps_of_events(events: pa.RecordBatch) -> pa.RecordBatch:
    """The steps of those events that change state. Texts may be plain or dictionaries."""
    types = events["type"].dictionary_encode()
    deltas = pa.array([KV_DELTAS.get(name) for name in types.dictionary.to_pylist()], pa.int32())
    events = events.set_column(0, "delta", deltas.take(types.indices))
    if events["delta"].null_count:
        events = events.filter(events["delta"].is_valid())
    return _as_steps({name: events[name] for name in events.schema.names}, is_seed=False)


def steps_of_spans(spans: pa.RecordBatch) -> pa.RecordBatch:
    """Seeds: for each span, a step that begins it again."""
    offsets = np.arange(spans.num_rows + 1, dtype=np.int32)
    columns = {name: spans[name] for name in STEPS.names if name in spans.schema.names}
    columns |= {name: spans[f"from_{name}"] for name in _STAMP}
    columns |= {"group": spans["kv_group"], "delta": spans["copies"]}
    columns["blocks"] = pa.ListArray.from_arrays(offsets, spans["block"])
    return _as_steps(columns, is_seed=True)


def joined(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Steps as one batch, with one dictionary for each text."""
    pieces = [batch for batch in batches if batch.num_rows]
    if len(pieces) < 2:
        return pieces[0] if pieces else pa.RecordBatch.from_pylist([], STEPS)
    # A column at a time, so that the memory of its pieces can serve the next.
    columns = {name: [piece[name] for piece in pieces] for name in STEPS.names}
    pieces.clear()
    arrays = [pa.chunked_array(columns.pop(name)).combine_chunks() for name in STEPS.names]
    return pa.record_batch(arrays, schema=STEPS)


def span_rows(steps: pa.RecordBatch, spans: Spans) -> pa.Table:
    """Spans in the columns of the store, which their steps fill."""

    def of(
        which: np.typing.NDArray[np.int32], *names: str, prefix: str = ""
    ) -> dict[str, pa.Array]:
        positions = pa.array(which)
        return {prefix + name: pc.take(steps[name], positions, boundscheck=False) for name in names}

    columns = {"block": spans.block, "copies": spans.copies}
    columns |= of(spans.start, "holder", "tier") | of(spans.start, "group", prefix="kv_")
    columns |= of(spans.start, *_STAMP, prefix="from_")
    columns |= of(spans.written, "bytes", "hash_space", "model") | of(spans.set_by, "version")
    if spans.end is not None:
        columns |= of(spans.end, *_STAMP, prefix="to_")
    return pa.table(columns)


def _as_steps(columns: dict[str, pa.Array], *, is_seed: bool) -> pa.RecordBatch:
    columns["is_seed"] = pa.repeat(is_seed, len(columns["delta"]))
    arrays = [
        _coded(columns[field.name], or_empty=field.name in _EMPTY_BY_DEFAULT)
        if field.type == _TEXT
        else columns[field.name].cast(field.type)
        for field in STEPS
    ]
    return pa.record_batch(arrays, schema=STEPS)


def _coded(texts: pa.Array, *, or_empty: bool) -> pa.Array:
    texts = texts.dictionary_encode()
    if not (or_empty and texts.null_count):
        return texts
    names, empty = texts.dictionary, texts.dictionary.index("").as_py()
    if empty < 0:
        names, empty = pa.concat_arrays([names, pa.array([""])]), len(names)
    return pa.DictionaryArray.from_arrays(texts.indices.fill_null(empty), names, safe=False)
