"""Chrome trace JSON, which Perfetto opens. Its time axis is replay order."""

from pathlib import Path

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.context import Context
from fabriclog.replay.exports.lines import keep_lines, window_events
from fabriclog.replay.window import Window


def write_perfetto(context: Context, window: Window, path: Path) -> int:
    events = keep_lines(context.snapshot, window_events(window.start))
    query = sql_file("perfetto", __package__)
    with path.open("w", encoding="utf-8") as file:
        separator = '{"traceEvents":[\n'
        for batch in context.snapshot.batches(query, {"start": window.start}):
            if batch.num_rows:
                file.write(separator + ",\n".join(batch[0].to_pylist()))
                separator = ",\n"
        file.write("\n]}\n")
    return events
