"""Works out the rows that SQL takes from the model of the cluster: see `model_sets`."""

import json
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from fabriclog.projections.query.views import model_sets_behind
from fabriclog.projections.store.tables import TABLES
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.repairs import Moment
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.postmortem.losses import USUAL_SAVE_INTERVAL
from fabriclog.replay.postmortem.outages import Outages, outages_of
from fabriclog.replay.window import last_clock

Row = tuple[object, ...]


def model_text(
    context: Context, name: str, config: Config = None, save_interval: int = USUAL_SAVE_INTERVAL
) -> str:
    """The rows of one set, as JSON."""
    if name in _OF_CLUSTER:
        rows = _OF_CLUSTER[name](context)
    else:
        rows = _OF_OUTAGES[name](outages_of(context, config, save_interval))
    return json.dumps(list(rows), separators=(",", ":"))


def model_marks(context: Context) -> dict[str, str]:
    """For each set, a text that changes with the events that it rests on."""
    return context.once(
        "model marks", lambda: dict(context.snapshot.rows("FROM store.model_marks"))
    )


def model_table(context: Context, names: Iterable[str]) -> pa.Table:
    """Some sets, with the default thresholds, as rows of `store.model`."""
    clock, typed = last_clock(context), context.position.text
    cut = {"position": f"clock:{clock}" if typed == "head" else typed, "clock": clock}
    rows = [
        {
            "name": name,
            "content": model_text(context, name),
            "mark": model_marks(context)[name],
            **cut,
        }
        for name in names
    ]
    return pa.Table.from_pylist(rows, TABLES["saved_model"].schema)


def supply_model(context: Context, query: str) -> None:
    """Work out the sets that a query needs, so that it sees those of this very cut."""
    supplied: set[str] = context.once("supplied sets", set)
    if not (needed := model_sets_behind(query)) <= supplied:
        context.snapshot.supply_model(model_table(context, supplied | needed))
        supplied |= needed


def _isolations(context: Context) -> Iterator[Row]:
    for name, fault, until in context.cluster.isolations():
        yield until.ended, name, fault.time, until.to_time, until.to_clock is None


def _mended(context: Context) -> Iterator[Row]:
    """The spans of each imported fatal fault, which may have been mended between its raises."""
    faults = context.cluster.faults
    for name in dict.fromkeys(fault.name for fault in faults.fatal if fault.inferred):
        episodes: dict[str, dict[Moment | None, Fault]] = {}
        for burst in faults.named(name):
            event = next(reversed(episodes)) if burst.is_repeat and episodes else burst.event
            episodes.setdefault(event, {}).setdefault(context.repairs.mended(burst), burst)
        for event, spans in episodes.items():
            for end, first in spans.items():
                yield event, first.clock, first.time, *(end or (None, None))


def _link_downs(context: Context) -> Iterator[Row]:
    for link, faults in context.cluster.link_downs().items():
        yield from ((each.clock, link, each.time, each.to_time, each.downs) for each in faults)


def _hardware_failures(outages: Outages) -> Iterator[Row]:
    for root in outages.hardware_failures:
        kind, code = (root.fault.kind, root.fault.code) if root.fault else (root.label, None)
        yield root.clock, root.time, root.host, kind, code, root.lasted


def _losses(outages: Outages) -> Iterator[Row]:
    """Each failed attempt or replica. `wasted` is how long it held its GPUs for nothing."""
    incidents = {id(each): outage.root.event for outage in outages.all for each in outage.failures}
    for failure in outages.failures:
        ending, loss = failure.ending, failure.loss
        redone, undetected, *_ = loss.stretches
        wasted = (redone or 0) + (undetected or 0) if ending.is_whole else 0
        is_wrong = bool(loss.wrong_times)
        hours = None if is_wrong and not loss.gpu_hours else loss.gpu_hours
        yield (
            *(incidents.get(id(failure)), ending.event, ending.clock, ending.time),
            *(ending.job, ending.attempt, loss.job.name, loss.job.user, loss.job.tenant),
            *(failure.verdict, failure.label, loss.gpu_milli, hours, wasted, is_wrong),
        )


def _outages(outages: Outages) -> Iterator[Row]:
    for outage in outages.all:
        root = outage.root
        yield (
            *(root.event, root.clock, root.time, outage.verdict, root.label),
            *(root.resource, root.host, root.summary, outages.is_open(outage)),
            *(len(outage.failures), outage.gpu_hours),
        )


_OF_CLUSTER: dict[str, Callable[[Context], Iterator[Row]]] = {
    "isolations": _isolations,
    "mended": _mended,
    "link_downs": _link_downs,
}
_OF_OUTAGES: dict[str, Callable[[Outages], Iterator[Row]]] = {
    "hardware_failures": _hardware_failures,
    "losses": _losses,
    "root_causes": _outages,
}
