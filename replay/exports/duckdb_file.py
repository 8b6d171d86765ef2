"""One DuckDB file that stands alone: the views and macros of `state.duckdb`, over tables of its own."""

import shutil
from contextlib import closing
from pathlib import Path

from fabriclog.projections.query.catalog import attaching, run_in
from fabriclog.projections.query.kept_views import SLOW_VIEWS, keep_rows
from fabriclog.projections.query.model_sets import MODEL_SETS
from fabriclog.projections.query.views import STORE_VIEWS, public_statements
from fabriclog.projections.store.database import Database
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.run import find, findings_table
from fabriclog.replay.model_rows import model_table

_WITHOUT_KV_HISTORY = {
    "store.kv_events": "FROM store.kv_events WHERE false",
    "store.kv_spans": "FROM store.kv_spans WHERE to_clock IS NULL",
    "store.stamps_at_head": "FROM store.stamps_at_head WHERE topic <> 'kv'",
    "store.publication": "SELECT * REPLACE (false AS has_kv_history) FROM store.publication",
}


def write_duckdb(context: Context, path: Path, *, kv_history: bool) -> int:
    """Write the cut, with its findings and incidents, and count the events that the file has."""
    snapshot = context.snapshot
    snapshot.supply_model(model_table(context, MODEL_SETS))
    findings = findings_table(find(context), str(context.position))
    queries = {name: f"FROM {name}" for name in (*STORE_VIEWS, *SLOW_VIEWS)}
    queries |= {"store.saved_findings": "FROM found"}
    snapshot.keep("found", "FROM findings_given", findings_given=findings)
    queries |= {} if kv_history else _WITHOUT_KV_HISTORY
    with closing(Database()) as db:
        # DuckDB makes its own file, and refuses an empty one.
        work = db.scratch_folder() / "export.duckdb"
        snapshot.rows(f"{attaching(work, 'exported')}; CREATE SCHEMA exported.store")
        views = {
            name: keep_rows(snapshot.rows, name, query, file="exported")
            for name, query in queries.items()
        }
        snapshot.rows("DETACH exported")
        ordered = [*map(views.__getitem__, STORE_VIEWS), *public_statements()]
        run_in(db, work, [*ordered, *map(views.__getitem__, SLOW_VIEWS)])
        shutil.copyfile(work, path)
    return int(snapshot.value("SELECT count(*) FROM events WHERE ? OR topic <> 'kv'", [kv_history]))
