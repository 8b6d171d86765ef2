"""Prepares a caller's Arrow table for stamping, with no Python loop over its rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.producers.clock.stamped_rows import stamped_tables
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
from fabriclog.schemas.batches import CheckedRows, check_rows, item_counts
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.fast_avro import encode_bodies
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import (
    CLOSING_TYPE_OF,
    EVENT_BYTES_MAX,
    EVENT_TYPES,
    NAME_LENGTH_MAX,
    RULES,
    schema_text,
)
from fabriclog.schemas.tables import column_type, to_json_events, to_table
from fabriclog.schemas.validation import check_event

_OWN_TYPES = pa.array(OWN_TYPES)
_OWN_TOPICS = sorted({EVENT_TYPES[name].topic for name in OWN_TYPES})
# The most that Avro spends on a number or a length, with its union tag.
_NUMBER_BYTES_MAX = 11


def check_unstamped(given: Any) -> CheckedRows | None:
    """Check the rows as `emit` would. None means that there are none."""
    try:
        batch = given if isinstance(given, pa.Table) else pa.table(given)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(f"a batch must be an Arrow table, or convert to one: {error}") from None
    if batch.num_rows == 0:
        return None
    for name in batch.schema.names:
        if name in OWN_FIELDS:
            raise own_field_error(name)
    checked = check_rows(batch)
    types = checked.table["type"]
    for rows in (checked.rows[topic] for topic in _OWN_TOPICS if topic in checked.rows):
        if (index := pc.index(pc.is_in(types.take(rows), _OWN_TYPES), True).as_py()) >= 0:
            raise own_type_error(types[rows[index]].as_py()).at(f"row {rows[index]}")
    return checked


def cited_ids(checked: CheckedRows) -> list[str]:
    if "causes" not in checked.table.schema.names:
        return []
    causes = (chunk.flatten() for chunk in checked.table["causes"].chunks)
    return sorted({cause for ids in causes if len(ids) for cause in ids.unique().to_pylist()})


def with_first_causes(checked: CheckedRows, ids: list[str]) -> CheckedRows:
    """Add causes to row 0. The other rows follow from it, as they are later in the epoch."""
    table, kind = checked.table, column_type("causes")
    if "causes" not in table.schema.names:
        table = table.append_column("causes", pa.nulls(len(table), kind))
    column = table["causes"]
    first = pa.array([sorted({*(column[0].as_py() or ()), *ids})], kind)
    causes = pa.chunked_array([first, *column[1:].chunks], kind)
    return checked._replace(table=with_columns(table, causes=causes))


def within_size_limit(checked: CheckedRows, source: str) -> CheckedRows:
    """Split the rows that have too many claims, and refuse what else could never be encoded."""
    if not _may_be_too_large(checked.table):
        return checked
    in_place_of = {}
    for row in _too_large(checked, source):
        try:
            in_place_of[row] = _split_row(checked.table[row : row + 1])
        except InvalidEvent as error:
            raise error.at(f"row {row}") from None
    return _with_split_rows(checked, in_place_of) if in_place_of else checked


def split(checked: CheckedRows) -> list[CheckedRows]:
    """Consecutive pieces, each small enough for one append. Their rows count from 0."""
    if len(checked.table) <= CHUNK_EVENTS_MAX:
        return [checked]
    pieces = []
    for start in range(0, len(checked.table), CHUNK_EVENTS_MAX):
        end, piece = start + CHUNK_EVENTS_MAX, {}
        for topic, rows in checked.rows.items():
            low, high = np.searchsorted(rows, [start, end]).tolist()
            if low < high:
                piece[topic] = rows[low:high] - start
        pieces.append(CheckedRows(checked.table[start:end], piece))
    return pieces


def _too_large(checked: CheckedRows, source: str) -> Iterator[int]:
    """The rows above the limit, whatever stamps they get."""
    high = CLOCK_LIMIT // 2
    stamper = Stamper(source, high, high, high, dict.fromkeys(checked.rows, high))
    for topic, table in stamped_tables([stamper.stamp_batch(checked, high)]).items():
        sizes = item_counts(encode_bodies(schema_text(topic), table))
        yield from checked.rows[topic][sizes > EVENT_BYTES_MAX].tolist()


def _split_row(row: pa.Table) -> pa.Table:
    if row["type"][0].as_py() not in CLOSING_TYPE_OF:
        raise InvalidEvent(None, f"the event is larger than the limit of {EVENT_BYTES_MAX:,} bytes")
    [given] = to_json_events(row)
    return to_table("allocations", split_claims.split(check_event(given)))


def _with_split_rows(checked: CheckedRows, in_place_of: dict[int, pa.Table]) -> CheckedRows:
    """Put several rows in the place of one, and number all rows anew."""
    table, counts = checked.table, np.ones(len(checked.table), np.int64)
    pieces, start = [], 0
    for row, records in in_place_of.items():
        counts[row] = len(records)
        pieces += [table[start:row], records]
        start = row + 1
    old_rows = np.repeat(np.arange(len(counts)), counts)
    return CheckedRows(
        pa.concat_tables([*pieces, table[start:]], promote_options="default"),
        {topic: np.flatnonzero(np.isin(old_rows, rows)) for topic, rows in checked.rows.items()},
    )


def _may_be_too_large(table: pa.Table) -> bool:
    """Most batches are plainly small enough."""
    # The stamp, and the fields that are left out, are not in the table.
    room = EVENT_BYTES_MAX - 4 * NAME_LENGTH_MAX - _NUMBER_BYTES_MAX * len(RULES)
    # No value takes twice as much in Avro as in Arrow.
    if 2 * table.get_total_buffer_size() <= room:
        return False
    return sum(max(map(_widest, column.chunks)) for column in table.columns) > room


def _widest(values: pa.Array) -> int:
    """An upper bound on the Avro size of any one value."""
    kind = values.type
    if values.null_count == len(values):
        return _NUMBER_BYTES_MAX
    if pa.types.is_string(kind):
        return _NUMBER_BYTES_MAX + int(item_counts(values).max())
    if pa.types.is_struct(kind):
        return sum(map(_widest, values.flatten()))
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        return _NUMBER_BYTES_MAX + int(item_counts(values).max()) * _widest(values.values)
    return _NUMBER_BYTES_MAX
