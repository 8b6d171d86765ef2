"""Makes a report over the window between two positions."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.blind_spots import blind_spot_notes
from fabriclog.replay.cuts.pruned import horizons, window_notes
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.period import period_of
from fabriclog.replay.reports.model_rows import flap_literals, model_rows
from fabriclog.replay.reports.queries import ReportScript
from fabriclog.replay.reports.topics import TOPICS, ReportPart
from fabriclog.replay.window import Window, window_of
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import to_datetime

_POOLING_VARIATION, _POOLING_GPUS = 0.3, 128
# Of the topics that can be pruned, those that each report reads.
_READS = {"capacity": ("kv", "metrics"), "reliability": (), "kv": ("kv",)}
_HAS_KV_OR_POOLS = """SELECT EXISTS (FROM kv_events WHERE effective)
    OR EXISTS (FROM resource_history WHERE kind = 'pool')"""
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
    """A query for `State.sql` that gives these rows."""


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
) -> Report:
    """Make a report. A topic may be narrowed to one of its parts, as in `capacity.tenants`."""
    chosen = _choose(topics)
    window = window_of(context, start)
    horizon = horizons(context.head).get("kv", 0)
    if "kv" in chosen and window.start < horizon < window.end:
        return _from_kv_horizon(context, chosen, start, assumptions, config)
    starts, ends, doubts = period_of(context, start, window)
    unseen = blind_spot_notes(context.head, starts, ends)
    doubts = (*unseen, *doubts)
    pruned = {topic: window_notes(context.head, window.start, _READS[topic]) for topic in chosen}
    literals = _literals(window, starts, ends, assumptions) | flap_literals(config)
    prelude = model_rows(context, window, set(chosen), config, assumptions.save_seconds)
    # The steps leave tables behind, so they get a context of their own.
    with context.at(context.position.text) as own:
        steps = ReportScript(own.snapshot, prelude, literals)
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
) -> Report:
    """A report whose KV figures begin at the horizon, so that no rate is spread over a blank."""
    names = {topic: [f"{topic}.{part.name}" for part in parts] for topic, parts in chosen.items()}
    since = f"clock:{horizons(context.head)['kv']}"
    kv = report(context, names.pop("kv"), since, assumptions, config)
    note = f"These figures begin at {since}, as the KV events before it were pruned."
    others = [name for parts in names.values() for name in parts]
    rest = report(context, others, start, assumptions, config) if others else kv
    figures, notes = rest.topics | kv.topics, rest.notes | {"kv": (note, *kv.notes["kv"])}
    return replace(rest, complete=False, topics={t: figures[t] for t in chosen}, notes=notes)


def _choose(names: Iterable[str] | None) -> dict[str, list[ReportPart]]:
    chosen: dict[str, list[ReportPart]] = {}
    for name in names or TOPICS:
        topic, _, part = name.lower().partition(".")
        if topic not in TOPICS:
            raise InvalidInput(f"{name!r} is not a report: {', '.join(TOPICS)}")
        if not (parts := [each for each in TOPICS[topic] if part in ("", each.name)]):
            known = ", ".join(f"{topic}.{each.name}" for each in TOPICS[topic])
            raise InvalidInput(f"{name!r} is not a part of that report: {known}")
        chosen.setdefault(topic, []).extend(parts)
    return chosen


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
        "cache_blocks": f"{list(sizes)}::BIGINT[]",
    }


def _figures(
    steps: ReportScript, topic: str, part: ReportPart, assumptions: Assumptions
) -> Figures:
    step, notes = f"{topic}_{part.name}", [part.note.format(**asdict(assumptions))]
    if part.name == "cache_sizes" and steps.rows("kv_references")[0][0].as_py() > _REFERENCES_MAX:
        note = f"Skipped: over {_REFERENCES_MAX:,} blocks were read. Give an earlier --to."
        return Figures(part.title, pa.table({}), False, (note,), steps.query(step))
    rows = steps.rows(step)
    row = rows.slice(0, 1).to_pylist()[0] if rows.num_rows else {}
    if part.name == "gpu_hours" and row["capacity"] is None:
        notes = [
            "The log does not say how many GPUs there are, so only allocated time is shown. "
            "Give the number with --assume-gpus."
        ]
    elif part.name == "gpu_hours" and row["stranded"] is None:
        notes.append("Many allocations name no host, so stranded GPUs are counted as free.")
    elif part.name == "mttf" and row["nodes_from"] not in ("declared", "assumed"):
        notes.append(
            "The log names only the nodes that failed, so the rate is too high. "
            "Give the number of nodes with --assume-nodes."
        )
    return Figures(part.title, rows, part.is_one_row, tuple(filter(None, notes)), steps.query(step))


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
