"""The views of a store at a cut.

Those in the `store` schema are made here, as they name files and apply the cut. The public ones in
`sql/views_*.sql` are written over them, and so are the same at every cut and in `state.duckdb`.
"""

import re
import zlib
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile

from fabriclog.projections.folds import large_grants
from fabriclog.projections.folds.folds import FOLDS
from fabriclog.projections.folds.shard import SPANS
from fabriclog.projections.query.comments import comment_statements
from fabriclog.projections.query.frontier import frontier_query
from fabriclog.projections.query.model_sets import MODEL_SETS, model_views
from fabriclog.projections.query.statements import Statement, split_statements
from fabriclog.projections.query.steps import series_macros
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import sql_file
from fabriclog.projections.store.horizon import ranges_within
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table, events_view
from fabriclog.schemas.model import TOPICS

EVENT_VIEWS = {topic: events_view(topic) for topic in TOPICS}
_VIEW_FILES = (
    *("terms", "wrong_times", "state", "identity", "topology", "faults", "jobs"),
    *("record", "checkpoints", "blind_spots", "overcommit", "findings", "kv", "periods"),
)
_ENVELOPE = "source, epoch, seq, clock, type, causes, time, inferred, fact, prev, attrs"
_STAMP = "source, epoch, seq, clock, type, time, inferred, fact"
_BELIEVED_VIEWS = {
    "store.holdings": "store.believed_holdings",
    "job_runs": "store.believed_runs",
    "store.endings": "store.believed_endings",
}
_NAME = re.compile(r"(?:store\.)?\w+")
_COMMENT = re.compile(r"^\s*--.*", re.MULTILINE)
_TABLE_OR_CALL = re.compile(
    r"\b(?:(?<=from )|(?<=join )|(?<=main\.))\w+\b(?!\.)|\bstore\.\w+|\b\w+(?=\()"
)

_AT_HEAD = {"store.runs": "runs", "store.voided": "voided", "store.shadowed": "shadowed"} | {
    "store.rejects": "rejects",
    "store.pruned_at_head": "pruned",
    "store.saved_findings": "saved_findings",
    "store.model": "saved_model",
    "store.dangling_at_head": "dangling",
    "store.control_at_head": "control_events",
}
_IN_CUT = (*map(events_table, TOPICS), "dangling", "conflicts")
_FOLD_VIEWS = {
    f"store.{topic}_{rows}": (topic, rows)
    for topic in FOLDS
    for rows in ("live", "spans", "unmatched")
}
STORE_VIEWS = (
    *_AT_HEAD,
    *(f"store.{name}" for name in _IN_CUT),
    *_FOLD_VIEWS,
    *("store.overcommit", "store.violations", "store.frontier", "store.left_out"),
    *("store.stamps_at_head", "store.pruned", "store.publication"),
)


def fold_behind(view: str) -> str | None:
    """The fold whose rows a `store` view shows."""
    return "overcommit" if view == "store.overcommit" else _FOLD_VIEWS.get(view, (None,))[0]


@cache
def public_views() -> dict[str, Statement]:
    """Views and macros by name, each after those that it needs."""
    terms, *others = (sql_file(f"views_{part}", __package__) for part in _VIEW_FILES)
    texts = [terms, *map(_event_view, TOPICS), _all_events_view(), *_joining(), *others]
    texts += [model_views(), sql_file("views_incidents", __package__), series_macros()]
    views = split_statements("\n".join(texts))
    return views | split_statements(_over_believed_times(views))


def view_comments() -> list[str]:
    """The statements that describe the public views, to be run once all are made."""
    return [each for name in public_views() for each in comment_statements(name)]


def public_statements() -> list[str]:
    """All that makes and describes the public views, in order."""
    return [*(each.sql for each in public_views().values()), *view_comments()]


@cache
def views_version() -> int:
    """A checksum of the views, and of the tables, whose columns a stored view remembers."""
    return zlib.crc32("".join([*public_statements(), str(TABLES)]).encode())


def names_in(query: str) -> set[str]:
    """The views that a query may refer to. Naming too many costs only time."""
    words = set(_NAME.findall(query.lower().replace('"', "")))
    return words & {*STORE_VIEWS, *public_views()}


def names_read_by(query: str) -> set[str]:
    """Those of `names_in` that a query calls, qualifies, or has after FROM or JOIN."""
    text = " ".join(_COMMENT.sub("", query).lower().split())
    return set(_TABLE_OR_CALL.findall(text)) & {*STORE_VIEWS, *public_views()}


@cache
def built_on(view: str) -> list[str]:
    """The views that one reads. A `WITH` clause of its own may be named like a later one."""
    if view in STORE_VIEWS:
        return []
    earlier = {*STORE_VIEWS, *takewhile(lambda name: name != view, public_views())}
    return sorted(names_read_by(public_views()[view].body) & earlier)


@cache
def tables_behind(view: str) -> frozenset[str]:
    """The store's tables that a view reads, directly or not. Naming too many costs only time."""
    if view not in STORE_VIEWS:
        return frozenset().union(*map(tables_behind, built_on(view)))
    if view in _FOLD_VIEWS:
        return frozenset(f"{_FOLD_VIEWS[view][0]}_{rows}" for rows in SPANS)
    table = _AT_HEAD.get(view, view.removeprefix("store."))
    return frozenset([table] if view in _AT_HEAD or table in _IN_CUT else TABLES)


def model_sets_behind(query: str) -> set[str]:
    """The sets of the model's rows that a query reads, directly or not."""
    own = {name for name in MODEL_SETS if f"name = '{name}'" in query}
    return own.union(*map(_model_sets_of, names_in(query)))


@cache
def _model_sets_of(view: str) -> frozenset[str]:
    body = "" if view in STORE_VIEWS else public_views()[view].body
    own = frozenset(name for name in MODEL_SETS if f"name = '{name}'" in body)
    return own.union(*map(_model_sets_of, built_on(view)))


def _over_believed_times(views: dict[str, Statement]) -> str:
    """Runs and endings once more, with the times that are not believed left out."""
    script = "".join(f"{views[name].sql};" for name in ("job_runs", "store.endings"))
    for recorded, believed in _BELIEVED_VIEWS.items():
        script = script.replace(recorded, believed)
    return script


def _event_view(topic: str) -> str:
    return f"""CREATE VIEW {EVENT_VIEWS[topic]} AS
SELECT
    store.event_id(e.source, e.epoch, e.seq) AS id, e.* EXCLUDE (row_id), '{topic}' AS topic,
    v.source IS NOT NULL AS voided, v.source IS NULL AND s.event_row IS NULL AS effective
FROM store.{events_table(topic)} AS e
LEFT JOIN store.voided AS v ON v.source = e.source AND v.epoch = e.epoch
LEFT JOIN store.shadowed AS s ON s.event_row = e.row_id;"""


def _all_events_view() -> str:
    selects = (
        f"SELECT id, {_ENVELOPE}, topic, voided, effective FROM {view}"
        for view in EVENT_VIEWS.values()
    )
    return f"CREATE VIEW events AS {' UNION ALL '.join(selects)};"


def _joining() -> list[str]:
    """For queries that read allocation events, and must take a large grant as one."""
    events = EVENT_VIEWS["allocations"]
    return [
        f"CREATE MACRO store.joined_type(type) AS {large_grants.JOINED_TYPE};",
        f"CREATE VIEW store.joined_allocation_events AS FROM {large_grants.joined(events, events)};",
    ]


def store_query(name: str, store: Store, cut: Cut) -> str:
    """The query behind one of `STORE_VIEWS`."""
    table = name.removeprefix("store.")
    if name in _AT_HEAD:
        return f"SELECT * FROM {store.scan(_AT_HEAD[name])}"
    if name in _FOLD_VIEWS:
        return _fold_query(*_FOLD_VIEWS[name], store, cut)
    if table in _IN_CUT:
        return f"SELECT * FROM {cut.inside(store.scan(table))}"
    if table == "overcommit":
        return f"SELECT * FROM {cut.up_to_clock(store.scan(table))}"
    if table == "violations":
        across_gaps = sql_file("violations_across_gaps", __package__).replace(
            "{runs}", store.scan("runs")
        )
        stored = f"SELECT * EXCLUDE (row_id) FROM {store.scan(table)}"
        return f"SELECT * FROM {cut.inside(f'({stored} UNION {across_gaps})')}"
    if table == "stamps_at_head":
        return " UNION ALL ".join(
            f"SELECT {_STAMP}, '{topic}' AS topic FROM {store.scan(events_table(topic))}"
            for topic in TOPICS
        )
    if table == "pruned":
        return f"SELECT * FROM {ranges_within(store.scan(table), cut)}"
    if table == "publication":
        now = datetime.now(UTC).replace(tzinfo=None)
        return f"SELECT TIMESTAMP '{now}' AS published_at, true AS has_kv_history"
    if table == "frontier":
        return frontier_query(store, cut)
    if cut.left_out:
        return "SELECT * FROM cut_left_out"
    return f"SELECT source, epoch, from_seq, to_seq FROM {store.scan('runs')} WHERE false"


def _fold_query(topic: str, rows: str, store: Store, cut: Cut) -> str:
    def started(table: str, from_clock: int = 0) -> str:
        return cut.up_to_clock(store.scan(f"{topic}_{table}", from_clock=from_clock), "from_clock")

    if rows == "unmatched":
        return f"SELECT * FROM {started(rows)}"
    opening = TABLES[f"{topic}_open"].schema.names
    live = f"SELECT * FROM {started('open')}"
    if cut.clock is not None:
        columns = ", ".join(f'"{column}"' for column in opening)
        live += f" UNION ALL SELECT {columns} FROM {started('closed', cut.clock + 1)}"
    if rows == "live":
        return live
    ended = cut.up_to_clock(store.scan(f"{topic}_closed"), "to_clock")
    return f"SELECT * FROM {ended} UNION ALL BY NAME ({live})"
