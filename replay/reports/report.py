"""Makes a report over the window between two positions."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from fabriclog.projections.store.database import quote
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.blind_spots import blind_spot_notes
from fabriclog.replay.cuts.pruned import horizons, window_notes
from fabriclog.replay.detectors.thresholds import Config, read_thresholds
from fabriclog.replay.model_rows import model_marks, model_text
from fabriclog.replay.period import period_of
from fabriclog.replay.reports.queries import ReportScript, following_the_head
from fabriclog.replay.reports.topics import SERIES, TOPICS, ReportPart
from fabriclog.replay.window import Window, window_of
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import HOUR, SECOND, to_datetime
from fabriclog.schemas.typed_times import read_duration

_POOLING_VARIATION, _POOLING_GPUS = 0.3, 128
# Of the topics that can be pruned, those that each report reads.
_READS = {"capacity": ("kv", "metrics"), "reliability": (), "kv": ("kv",)}
_HAS_KV_OR_POOLS = """SELECT EXISTS (FROM kv_events WHERE effective)
    OR EXISTS (FROM resource_history WHERE kind = 'pool')"""
_MODEL_SETS = {
    "capacity": ("isolations", "mended"),
    "reliability": ("isolations", "mended", "hardware_failures", "link_downs", "losses"),
    "kv": (),
}
_BUCKETS_MAX = 100_000
_REFERENCES_MAX = 5_000_000
_ASSUMPTION_MAX = 10**9


@dataclass(frozen=True)
class Assumptions:
    """Values that a report uses where the log does not give them.

    `nodes` and `block_tokens` apply even where it does.
    """

    gpus: int = 0
    nodes: int | None = None
    gpu_gb: int = 80
    save_seconds: int = 3600
    restart_seconds: int = 300
    block_tokens: int | None = None
    cache_blocks: Sequence[int] = ()


@dataclass(frozen=True)
class Figures:
    """One part of a report: its rows, the notes on them, and the query that made them."""

    title: str
    rows: pa.Table = field(repr=False)
    is_one_row: bool
    notes: tuple[str, ...]
    sql: str = field(repr=False)
    """A query for `State.sql` that gives these rows. That of a report up to head follows the log."""

    chart: tuple[str, ...] = ()
    """For figures over time, the columns to draw: the first of them that has values."""


@dataclass(frozen=True)
class Report:
    """Figures on capacity, reliability and KV caches over a window, by topic and part."""

    start: str
    end: str
    from_time: datetime | None
    to_time: datetime | None
    complete: bool
    topics: dict[str, dict[str, Figures]]
    notes: dict[str, tuple[str, ...]]
    """For each topic, how far its durations can be trusted."""

    pooling: str | None
    """Whether a shared memory pool is worthwhile. Only for a log with KV events or pools."""


def report(
    context: Context,
    topics: Iterable[str] | None,
    start: str,
    assumptions: Assumptions,
    config: Config = None,
    every: str | None = None,
) -> Report:
    """Make a report. A topic may be narrowed to one of its parts, as in `capacity.tenants`.

    With `every`, such as 1d, a topic has its figures over time in place of its totals.
    """
    chosen = _choose(topics, every)
    window = window_of(context, start)
    horizon = horizons(context.head).get("kv", 0)
    if "kv" in chosen and window.start < horizon < window.end:
        return _from_kv_horizon(context, chosen, start, assumptions, config, every)
    starts, ends, doubts = period_of(context, start, window)
    unseen = blind_spot_notes(context.head, starts, ends)
    doubts = (*unseen, *doubts)
    pruned = {topic: window_notes(context.head, window.start, _READS[topic]) for topic in chosen}
    literals = _literals(window, starts, ends, assumptions) | _flap_literals(config)
    literals |= {"every": _bucket_width(every, starts, ends)} if every else {}
    for name in {name for topic in chosen for name in _MODEL_SETS[topic]}:
        literals[name] = quote(model_text(context, name, config, assumptions.save_seconds * SECOND))
    printed = literals
    if context.position.text == "head":
        is_usual = not config and assumptions.save_seconds == Assumptions.save_seconds
        printed = following_the_head(
            literals, model_marks(context), from_start=start == "start", is_usual=is_usual
        )
    # The steps leave tables behind, so they get a context of their own.
    with context.at(context.position.text) as own:
        steps = ReportScript(own.snapshot, literals, printed)
        figures = {
            topic: {part.name: _figures(steps, topic, part, assumptions) for part in parts}
            for topic, parts in chosen.items()
        }
        notes = {
            topic: _timing_notes(steps.rows(f"{topic}_timing"), starts) + doubts + (*pruned[topic],)
            for topic in chosen
        }
    capacity = figures.get("capacity", {})
    may_pool = {"demand", "memory"} <= capacity.keys() and context.snapshot.value(_HAS_KV_OR_POOLS)
    return Report(
        start=start,
        end=str(context.position),
        from_time=None if starts is None else to_datetime(starts),
        to_time=None if ends is None else to_datetime(ends),
        complete=context.coverage.complete and not unseen and not any(pruned.values()),
        topics=figures,
        notes=notes,
        pooling=_pooling_hint(capacity) if may_pool else None,
    )


def _from_kv_horizon(
    context: Context,
    chosen: dict[str, list[ReportPart]],
    start: str,
    assumptions: Assumptions,
    config: Config,
    every: str | None,
) -> Report:
    """A report whose KV figures begin at the horizon, so that no rate is spread over a blank."""
    names = {topic: [f"{topic}.{part.name}" for part in parts] for topic, parts in chosen.items()}
    since = f"clock:{horizons(context.head)['kv']}"
    kv = report(context, names.pop("kv"), since, assumptions, config, every)
    note = f"These figures begin at {since}, as the KV events before it were pruned."
    others = [name for parts in names.values() for name in parts]
    rest = report(context, others, start, assumptions, config, every) if others else kv
    figures, notes = rest.topics | kv.topics, rest.notes | {"kv": (note, *kv.notes["kv"])}
    return replace(rest, complete=False, topics={t: figures[t] for t in chosen}, notes=notes)


def _choose(names: Iterable[str] | None, every: str | None) -> dict[str, list[ReportPart]]:
    chosen: dict[str, list[ReportPart]] = {}
    offered = SERIES if every else TOPICS
    for name in names or TOPICS:
        topic, _, part = name.lower().partition(".")
        if topic not in TOPICS:
            raise InvalidInput(f"{name!r} is not a report: {', '.join(TOPICS)}")
        if not (parts := [each for each in offered[topic] if part in ("", each.name)]):
            known = ", ".join(f"{topic}.{each.name}" for each in offered[topic])
            which = "that report over time" if every else "that report"
            raise InvalidInput(f"{name!r} is not a part of {which}: {known}")
        chosen.setdefault(topic, []).extend(parts)
    return chosen


def _bucket_width(every: str, starts: int | None, ends: int | None) -> str:
    micros, length = read_duration(every), (ends or 0) - (starts or 0)
    if not SECOND <= micros <= 100 * 366 * 24 * HOUR:
        raise InvalidInput(f"--every must be from a second to a hundred years, not {every!r}")
    if length > micros * _BUCKETS_MAX:
        raise InvalidInput(
            f"--every {every} gives {length // micros:,} buckets, and a report has at most "
            f"{_BUCKETS_MAX:,}: give a longer one, or narrow the window with --from"
        )
    return f"to_microseconds({micros})"


def _flap_literals(config: Config) -> dict[str, str]:
    """The thresholds of the finding `link_flap`, which the report shares."""
    flap = read_thresholds(config)["link_flap"]
    micros = min(round(flap["hours"] * HOUR), 2**60)
    return {"flap_downs": str(int(flap["downs"])), "flap_micros": str(micros)}


def _literals(
    window: Window, starts: int | None, ends: int | None, given: Assumptions
) -> dict[str, str]:
    numbers = asdict(given)
    sizes = numbers.pop("cache_blocks")
    for name, value in (*numbers.items(), *(("cache_blocks", size) for size in sizes)):
        low = 1 if name in ("nodes", "block_tokens", "cache_blocks") else 0
        if value is not None and not (isinstance(value, int) and low <= value <= _ASSUMPTION_MAX):
            raise InvalidInput(f"{name} must be from {low} to {_ASSUMPTION_MAX:,}, not {value!r}")
    numbers = {f"assumed_{name}": value for name, value in numbers.items()}
    numbers |= {"assumed_gpu_bytes": given.gpu_gb * 10**9, "starts": starts, "ends": ends}
    numbers |= {"from_clock": window.start, "to_clock": window.end}
    return {name: f"{'NULL' if n is None else f'({n})'}::BIGINT" for name, n in numbers.items()} | {
        "is_timed": str(starts is not None),
        "knows_repairs": "true",
        "knows_failures": "true",
        "cache_blocks": f"{list(sizes)}::BIGINT[]",
    }


def _figures(
    steps: ReportScript, topic: str, part: ReportPart, assumptions: Assumptions
) -> Figures:
    step = f"{'series' if part.chart else topic}_{part.name}"
    notes = [part.note.format(**asdict(assumptions))]
    if part.name == "cache_sizes" and steps.rows("kv_references")[0][0].as_py() > _REFERENCES_MAX:
        note = f"Skipped: over {_REFERENCES_MAX:,} blocks were read. Give an earlier --to."
        return Figures(part.title, pa.table({}), False, (note,), steps.query(step))
    rows = steps.rows(step)
    row = rows.slice(0, 1).to_pylist()[0] if rows.num_rows else {}
    if step == "capacity_gpu_hours" and row["capacity"] is None:
        notes = [
            "The log does not say how many GPUs there are, so only allocated time is shown. "
            "Give the number with --assume-gpus."
        ]
    elif step == "capacity_gpu_hours" and row["stranded"] is None:
        notes.append("Many allocations name no host, so stranded GPUs are counted as free.")
    elif part.name == "mttf" and row["nodes_from"] not in ("declared", "assumed"):
        notes.append(
            "The log names only the nodes that failed, so the rate is too high. "
            "Give the number of nodes with --assume-nodes."
        )
    said = tuple(filter(None, notes))
    return Figures(part.title, rows, part.is_one_row, said, steps.query(step), part.chart)


def _timing_notes(timing: pa.Table, starts: int | None) -> tuple[str, ...]:
    if starts is None:
        return ("No durations are shown, as no event in this period has a time.",)
    notes = ["Durations come from recorded times, so they are only as good as the sources' clocks."]
    for row in timing.to_pylist():
        doubts = {
            "lack a time, and are left out": row["untimed"] - row["disbelieved"],
            "have a time that is not believed, and are left out": row["disbelieved"],
            "end before they begin, as clocks disagree, and are left out": row["backward"],
            "start and end on different clocks, so any offset between those is included": row[
                "across_sources"
            ],
        }
        notes += [
            f"{number:,} of {row['spans']:,} {row['what']} {doubt}."
            for doubt, number in doubts.items()
            if number
        ]
    return tuple(notes)


def _pooling_hint(capacity: dict[str, Figures]) -> str:
    demand: dict[str, Any] = capacity["demand"].rows.to_pylist()[0]
    memory: dict[str, Any] = capacity["memory"].rows.to_pylist()[0]
    variation, density = demand["variation"], memory["density"]
    if variation is None:
        return "No GPU use was timed, so there is no advice on a shared memory pool."
    gpus = memory["gpus"] or demand["peak_gpus"]
    helps = variation > _POOLING_VARIATION or gpus > _POOLING_GPUS
    hint = (
        f"A memory pool shared between GPUs is {'likely' if helps else 'unlikely'} to be worth its "
        f"cost: GPU use varies by {variation:.0%}, on {gpus:,.0f} GPUs. As a rule of thumb, one is "
        f"worthwhile if use varies by over {_POOLING_VARIATION:.0%}, or on over {_POOLING_GPUS} GPUs."
    )
    if density is None:
        return hint
    fit = "need a pool" if density > 1 else "fit without a pool"
    return f"{hint} Models and KV cache take {density:.0%} of the GPUs' memory, so they {fit}."
