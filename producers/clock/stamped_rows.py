"""A batch that has its stamps, and whose columns of them are made only when it is written."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.batches import CheckedRows, Rows
from fabriclog.schemas.tables import column_type, topic_table


class StampedRows(NamedTuple):
    """Checked rows whose seqs and clocks count up from those of row 0."""

    checked: CheckedRows
    source: str
    epoch: int
    first_seq: int
    first_clock: int
    last_on_topic: dict[str, int]
    """As it was before row 0."""
    now_micros: int
    """The time of the rows that have none."""

    def stamps_of(self, topic: str) -> dict[str, Rows]:
        rows = self.checked.rows[topic]
        seqs = self.first_seq + rows
        return {
            "epoch": np.full(len(rows), self.epoch),
            "seq": seqs,
            "clock": self.first_clock + rows,
            "prev": np.concatenate([[self.last_on_topic.get(topic, 0)], seqs[:-1]]),
            "time": np.full(len(rows), self.now_micros),
        }


def stamped_tables(batches: Sequence[StampedRows]) -> dict[str, pa.Table]:
    """A table for each topic, from batches of one source. Many cost little more than one."""
    joined, tables = _joined([batch.checked for batch in batches]), {}
    source = pa.scalar(batches[0].source, pa.string())
    for topic, rows in joined.rows.items():
        columns = joined.columns_of(topic)
        columns["source"] = pa.repeat(source, len(rows))
        stamps = [batch.stamps_of(topic) for batch in batches if topic in batch.checked.rows]
        for name in stamps[0]:
            given = columns.get(name)
            if given is None or given.null_count:
                made = pa.array(np.concatenate([each[name] for each in stamps]), column_type(name))
                columns[name] = made if given is None else pc.coalesce(given, made)
        tables[topic] = topic_table(topic, columns)
    return tables


def _joined(batches: list[CheckedRows]) -> CheckedRows:
    if len(batches) == 1:
        return batches[0]
    pieces: dict[str, list[Rows]] = {}
    start = 0
    for table, rows_by_topic in batches:
        for topic, rows in rows_by_topic.items():
            pieces.setdefault(topic, []).append(start + rows)
        start += len(table)
    table = pa.concat_tables([batch.table for batch in batches], promote_options="default")
    rows_by_topic = {topic: np.concatenate(rows) for topic, rows in pieces.items()}
    return CheckedRows(table.combine_chunks(), rows_by_topic)
