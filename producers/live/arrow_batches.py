"""Prepares a caller's Arrow table for stamping, with no Python loop over its rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.producers.clock.stamper import (
    OWN_FIELDS,
    OWN_TYPES,
    Stamper,
    own_field_error,
    own_type_error,
    with_columns,
)
from fabriclog.producers.live.outbox import CHUNK_EVENTS_MAX
from fabriclog.schemas import split_claims
from fabriclog.schemas.batches import TopicRows, check_batch
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.fast_avro import encode_bodies
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import CLOSING_TYPE_OF, EVENT_BYTES_MAX, NAME_LENGTH_MAX, schema_text
from fabriclog.schemas.tables import to_json_events, to_table
from fabriclog.schemas.validation import check_event

Parts = dict[str, TopicRows]

# The most that Avro spends on a number or a length, with its union tag.
_NUMBER_BYTES_MAX = 11


def check_unstamped(given: Any) -> Parts:
    """Check the rows as `emit` would."""
    try:
        batch = given if isinstance(given, pa.Table) else pa.table(given)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(f"a batch must be an Arrow table, or convert to one: {error}") from None
    if batch.num_rows == 0:
        return {}
    for name in batch.column_names:
        if name in OWN_FIELDS:
            raise own_field_error(name)
    parts = check_batch(batch)
    for table, rows in (parts[topic] for topic in ("allocations", "control") if topic in parts):
        is_own = pc.is_in(table["type"], pa.array(OWN_TYPES))
        if (row := pc.index(is_own, True).as_py()) >= 0:
            raise own_type_error(table["type"][row].as_py()).at(f"row {rows[row]}")
    return parts


def cited_ids(parts: Parts) -> list[str]:
    causes = (chunk.flatten() for table, _ in parts.values() for chunk in table["causes"].chunks)
    return sorted({cause for ids in causes if len(ids) for cause in ids.unique().to_pylist()})


def with_first_causes(parts: Parts, ids: list[str]) -> Parts:
    """Add causes to row 0. The other rows follow from it, as they are later in the epoch."""
    topic, (table, rows) = next(item for item in parts.items() if item[1].rows[0] == 0)
    column = table["causes"]
    first = pa.array([sorted({*column[0].as_py(), *ids})], column.type)
    causes = pa.chunked_array([first, *column[1:].chunks], column.type)
    return {**parts, topic: TopicRows(with_columns(table, causes=causes), rows)}


def within_size_limit(parts: Parts, source: str) -> Parts:
    """Split the rows that have too many claims, and refuse what else could never be encoded."""
    in_place_of = {}
    for topic, (table, rows) in parts.items():
        for index in _too_large(topic, TopicRows(table, rows), source):
            try:
                in_place_of[index] = _split_row(table[index : index + 1])
            except InvalidEvent as error:
                raise error.at(f"row {rows[index]}") from None
    return _with_split_rows(parts, in_place_of) if in_place_of else parts


def split(parts: Parts) -> list[Parts]:
    """Consecutive pieces, each small enough for one append. Their rows count from 0."""
    pieces, count = [], sum(len(rows) for _, rows in parts.values())
    if count <= CHUNK_EVENTS_MAX:
        return [parts]
    for start in range(0, count, CHUNK_EVENTS_MAX):
        piece = {}
        for topic, (table, rows) in parts.items():
            low, high = np.searchsorted(rows, [start, start + CHUNK_EVENTS_MAX]).tolist()
            if low < high:
                piece[topic] = TopicRows(table[low:high], rows[low:high] - start)
        pieces.append(piece)
    return pieces


def _too_large(topic: str, part: TopicRows, source: str) -> list[int]:
    """The places in a table of the rows above the limit. Most batches are plainly small enough."""
    if not _may_be_too_large(part.table):
        return []
    high = CLOCK_LIMIT // 2
    stamper = Stamper(source, high, high, high, {topic: high})
    stamped = stamper.stamp_batch({topic: part}, high)[topic]
    sizes = np.asarray(pc.binary_length(encode_bodies(schema_text(topic), stamped)))
    return list(np.flatnonzero(sizes > EVENT_BYTES_MAX).tolist())


def _split_row(row: pa.Table) -> pa.Table:
    if row["type"][0].as_py() not in CLOSING_TYPE_OF:
        raise InvalidEvent(None, f"the event is larger than the limit of {EVENT_BYTES_MAX:,} bytes")
    [given] = to_json_events(row)
    return to_table("allocations", split_claims.split(check_event(given)))


def _with_split_rows(parts: Parts, in_place_of: dict[int, pa.Table]) -> Parts:
    """Put several rows in the place of one of the allocations, and number all rows anew."""
    table, rows = parts["allocations"]
    counts = np.ones(sum(len(part.rows) for part in parts.values()), np.int64)
    pieces, start = [], 0
    for index, records in in_place_of.items():
        counts[rows[index]] = len(records)
        pieces += [table[start:index], records]
        start = index + 1
    tables = {topic: part.table for topic, part in parts.items()}
    tables["allocations"] = pa.concat_tables([*pieces, table[start:]])
    old_rows = np.repeat(np.arange(len(counts)), counts)
    return {
        topic: TopicRows(tables[topic], np.flatnonzero(np.isin(old_rows, part.rows)))
        for topic, part in parts.items()
    }


def _may_be_too_large(table: pa.Table) -> bool:
    room = EVENT_BYTES_MAX - 4 * NAME_LENGTH_MAX
    # No value takes twice as much in Avro as in Arrow, and the stamp's are not there yet.
    if 2 * table.get_total_buffer_size() + _NUMBER_BYTES_MAX * table.num_columns <= room:
        return False
    return sum(_widest(column.combine_chunks()) for column in table.columns) > room


def _widest(values: pa.Array) -> int:
    """An upper bound on the Avro size of any one value."""
    kind = values.type
    if values.null_count == len(values):
        return _NUMBER_BYTES_MAX
    if pa.types.is_string(kind):
        return _NUMBER_BYTES_MAX + int(pc.max(pc.binary_length(values)).as_py())
    if pa.types.is_struct(kind):
        return sum(map(_widest, values.flatten()))
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        longest = int(np.diff(np.asarray(values.offsets)).max())
        return _NUMBER_BYTES_MAX + longest * _widest(values.values)
    return _NUMBER_BYTES_MAX
