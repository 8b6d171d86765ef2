"""`degraded` and `pause_storm`: what `metric.sampled` shows."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.topology import Topology
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import causal_if
from fabriclog.replay.cuts.lookup import Found
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    query_ahead,
    query_rows,
    subject_and_related,
)
from fabriclog.replay.phrases import count, distinct, some

HEALTH_GAUGES = ("latency_us", "throughput_gbps", "loss_ratio")
_BASELINE_SAMPLES_MAX = 32
_MAD_TO_DEVIATION = 1.4826
_BACKGROUND_SPREAD = 3
_BACKGROUND_CEILING = 10
_EVENTS_SHOWN = 6
_TINY = 1e-12


class Excursion(NamedTuple):
    """A stretch in which a gauge was far from its baseline."""

    resource: str
    name: str
    baseline: float | None
    worst: float
    events: tuple[str, ...]
    clock: int
    to_clock: int | None

    @property
    def summary(self) -> str:
        if self.name == "loss_ratio" or not self.baseline:
            return f"loss_ratio reached {100 * self.worst:.3g}%"
        return (
            f"{self.name} went from {self.baseline:.3g} to {self.worst:.3g}, "
            f"{self.worst / self.baseline:.2g} times its baseline"
        )


def excursions(context: Context, limits: Settings, gauges: Sequence[str]) -> Iterator[Excursion]:
    """The stretches in which some gauges left their baselines."""
    for series in query_rows(context, "uneven_series", _uneven(gauges, limits)):
        values, ids, clocks = series["values"], series["ids"], series["clocks"]
        for run, baseline in _outlying_runs(series["name"], values, limits):
            pick = min if series["name"] == "throughput_gbps" else max
            worst = pick(run, key=values.__getitem__)
            yield Excursion(
                context.cluster.topology(clocks[run.start]).resolve(series["resource"]),
                series["name"],
                baseline,
                values[worst],
                distinct(ids[index] for index in (max(run.start - 1, 0), run.start, worst)),
                clocks[run.start],
                clocks[run.stop] if run.stop < len(clocks) else None,
            )


def excursions_ahead(gauges: Sequence[str]) -> Callable[[Context, Settings], None]:
    """For `Detector.read_ahead`: begins the query of `excursions`."""
    return query_ahead("uneven_series", partial(_uneven, gauges))


def _uneven(gauges: Sequence[str], limits: Settings) -> dict[str, Any]:
    return {"gauges": list(gauges), "factor": limits["factor"], "loss": limits.get("loss_ratio")}


def _outlying_runs(
    name: str, values: list[float], limits: Settings
) -> Iterator[tuple[range, float | None]]:
    sign = -1 if name == "throughput_gbps" else 1
    normal: deque[float] = deque(maxlen=_BASELINE_SAMPLES_MAX)
    start, baseline = None, None
    for index, value in enumerate(values):
        level = sign * math.log(max(value, _TINY))
        if name == "loss_ratio":
            is_outlier = value >= limits["loss_ratio"]
        else:
            is_outlier = _is_outlier(level, normal, limits)
        if is_outlier and start is None:
            start = index
            baseline = math.exp(sign * statistics.median(normal)) if normal else None
        elif not is_outlier:
            # One stray sample is no episode. Lost packets are.
            if start is not None and (index - start > 1 or name == "loss_ratio"):
                yield range(start, index), baseline
            start = None
            if value > 0:
                normal.append(level)
    if start is not None:
        yield range(start, len(values)), baseline


def _is_outlier(level: float, normal: deque[float], limits: Settings) -> bool:
    if len(normal) < min(limits["baseline_samples"], _BASELINE_SAMPLES_MAX):
        return False
    middle = statistics.median(normal)
    if level - middle < math.log(limits["factor"]) - _TINY:
        return False
    spread = _MAD_TO_DEVIATION * statistics.median(abs(each - middle) for each in normal)
    # A few samples understate the spread, so what the series has done before is normal too.
    return level - middle >= limits["deviations"] * spread and level > max(normal)


def degraded(context: Context, settings: Settings) -> Iterator[Finding]:
    for each in excursions(context, settings, HEALTH_GAUGES):
        finding = Finding(
            "degraded",
            each.resource,
            f"{each.summary}, and no fault was raised",
            "inferred",
            each.events,
            each.clock,
            each.to_clock,
        )
        topology = context.cluster.topology(each.clock)
        if not any(
            fault.overlaps(finding.clock, finding.ended)
            and (fault.is_hardware_severity or name == each.resource)
            for name in topology.above([each.resource, *topology.ends(each.resource)])
            for fault in context.cluster.faults.on(name)
        ):
            yield finding


class _Pause(NamedTuple):
    onset: Found
    resource: str
    to_clock: int | None
    around: set[str]


def pause_storms(context: Context, settings: Settings) -> Iterator[Finding]:
    series = query_rows(context, "pause_series", _pausing(settings))
    pauses = [pause for each in series for pause in _pauses(context, each, settings["frames"])]
    storms: list[list[_Pause]] = []
    raging: list[list[_Pause]] = []
    for pause in sorted(pauses, key=lambda each: (each.onset.clock, each.onset)):
        clock = pause.onset.clock
        raging = [storm for storm in raging if any(_lasts(p, clock) for p in reversed(storm))]
        for storm in raging:
            if any(_lasts(other, clock) and other.around & pause.around for other in storm):
                storm.append(pause)
                break
        else:
            storms.append([pause])
            raging.append(storms[-1])
    for origin, *rest in storms:
        reached = distinct(pause.resource for pause in rest if pause.resource != origin.resource)
        if len(reached) + 1 >= settings["resources"]:
            shown = rest[: _EVENTS_SHOWN - 1]
            links = [context.causality.link(origin.onset, p.onset) for p in shown]
            ends = [pause.to_clock for pause in (origin, *rest)]
            yield Finding(
                "pause_storm",
                origin.resource,
                f"pause frames spread from it to {count(len(reached), 'other')}: {some(reached)}",
                causal_if(all(link == "causal" for link in links)),
                distinct(pause.onset.id for pause in (origin, *shown)),
                origin.onset.clock,
                None if None in ends else max(filter(None, ends)),
                related=reached,
            )


def _pausing(settings: Settings) -> Settings:
    return {"frames": settings["frames"]}


def _lasts(pause: _Pause, clock: int) -> bool:
    return pause.to_clock is None or pause.to_clock >= clock


def _pauses(context: Context, series: dict[str, Any], frames: float) -> Iterator[_Pause]:
    values, clocks = series["values"], series["clocks"]
    is_steady = len(values) > 2 and max(values) < _BACKGROUND_SPREAD * min(values)
    if is_steady and max(values) < _BACKGROUND_CEILING * frames:
        return
    # Where the first samples are high already, only a rise above them is news.
    floor = frames
    if values[0] >= frames and max(values) >= _BACKGROUND_CEILING * values[0]:
        floor = _BACKGROUND_SPREAD * values[0]
    # With no links declared, everything is near everything.
    has_network = bool(context.cluster.history.link_media_known_from.keys() - {"nvlink"})
    start = None
    for index, value in enumerate([*values, -math.inf]):
        if value >= floor and start is None:
            start = index
        elif value < floor and start is not None:
            topology = context.cluster.topology(clocks[start])
            name = topology.resolve(series["resource"])
            onset = Found.of(series["ids"][start], clocks[start], series["inferred"])
            to_clock = clocks[index] if index < len(clocks) else None
            yield _Pause(
                onset, name, to_clock, _surroundings(topology, name) if has_network else {""}
            )
            start = None


def _surroundings(topology: Topology, name: str) -> set[str]:
    """What lies within two steps."""
    found = {name}
    for _ in range(2):
        for each in list(found):
            found.update(topology.ends(each), topology.children(each))
            found.update(link.name for link in topology.links_at(each))
            found.update(topology.ancestors(each)[:1])
    return found


DETECTORS = (
    Detector(
        "degraded",
        degraded,
        Harm.SLOWS,
        is_hardware=True,
        read_ahead=excursions_ahead(HEALTH_GAUGES),
        is_incident=True,
        thresholds={
            "factor": Threshold(
                1.5, "Latency this many times its baseline, or throughput this many times below it."
            ),
            "deviations": Threshold(
                5.0,
                "An outlier must also lie this many robust standard deviations from the baseline.",
            ),
            "baseline_samples": Threshold(3, "How many samples make a baseline."),
            "loss_ratio": Threshold(0.001, "The share of lost packets that counts."),
        },
    ),
    Detector(
        "pause_storm",
        pause_storms,
        Harm.BREAKS,
        is_hardware=True,
        touches=subject_and_related,
        explains=("degraded", "fault"),
        read_ahead=query_ahead("pause_series", _pausing),
        is_incident=True,
        thresholds={
            "frames": Threshold(
                100, "A resource is pausing when a sample of pause_frames reaches this."
            ),
            "resources": Threshold(3, "How many resources must be pausing."),
        },
    ),
)
