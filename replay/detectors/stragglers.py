"""`straggler`: a worker whose steps take far longer than its peers', or than they used to."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.topology import Topology
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    query_ahead,
    query_rows,
)
from fabriclog.replay.detectors.samples import Excursion, excursions
from fabriclog.replay.phrases import distinct

_PEERS_MIN = 3
_SCATTERED_ONE_IN = 8
# The standard error of a median is this many times that of a mean.
_MEDIAN_ERROR = 1.25

Worker = dict[str, Any]
"""A row of sql/workers.sql."""


def stragglers(context: Context, settings: Settings) -> Iterator[Finding]:
    groups: dict[tuple[object, ...], list[Worker]] = defaultdict(list)
    for worker in query_rows(context, "workers"):
        groups[worker["job"], worker["attempt"], worker["stage"]].append(worker)
    if not groups:
        return
    slowed: dict[str, list[Excursion]] = defaultdict(list)
    for excursion in excursions(context, settings, ["step_ms"]):
        slowed[excursion.resource].append(excursion)
    for (job, *_), workers in groups.items():
        lately = list(_slower_than_before(context, workers, slowed, settings))
        yield from lately
        if job is not None:
            named = {finding.subject for finding in lately}
            found = _slower_than_peers(context.cluster.topology(), workers, settings)
            yield from (finding for finding in found if finding.subject not in named)


def _few(workers: int, settings: Settings) -> int:
    """How many may be slow and still be stragglers. More are taken for a stage of a pipeline."""
    return max(1, int(settings["share"] * workers))


def _are_scattered(topology: Topology, workers: list[Worker]) -> bool:
    """Whether some slow workers are too far apart to be one stage of a pipeline.

    A stage has neighbouring ranks, or the same slot of several hosts.
    """
    places = [topology.label(each["resource"]).rpartition("/") for each in workers]
    hosts, slots = {place[0] for place in places}, {place[2] for place in places}
    return len(hosts) == len(workers) and len(slots) > 1


def _slower_than_peers(
    topology: Topology, workers: list[Worker], settings: Settings
) -> Iterator[Finding]:
    """Find the workers that are slower than all their peers."""
    ranked = [each for each in workers if each["samples"] >= settings["baseline_samples"]]
    if len(ranked) < _PEERS_MIN:
        return
    ranked.sort(key=lambda each: -each["level"])
    usual = statistics.median(each["level"] for each in ranked)
    noise = statistics.median(each["noise"] or 0 for each in ranked)
    few = _few(len(ranked), settings)
    for slow in range(max(few, len(ranked) // _SCATTERED_ONE_IN), 0, -1):
        if slow > few and not _are_scattered(topology, ranked[:slow]):
            continue
        last, fastest_of_rest = ranked[slow - 1], ranked[slow]
        error = _MEDIAN_ERROR * noise / math.sqrt(last["samples"])
        if (
            last["level"] - fastest_of_rest["level"] >= math.log(settings["factor"]) - 1e-9
            and last["level"] - usual >= settings["deviations"] * error
        ):
            for worker in ranked[:slow]:
                yield Finding(
                    "straggler",
                    worker["resource"],
                    f"its steps take {math.exp(worker['level']):,.4g} ms, "
                    f"{math.exp(worker['level'] - usual):.2g} times those of its "
                    f"{len(ranked) - slow:,} peers in {worker['job']}",
                    "inferred",
                    distinct(worker["events"]),
                    worker["clock"],
                    worker["to_clock"],
                    related=(worker["job"],),
                )
            return


def _slower_than_before(
    context: Context, workers: list[Worker], slowed: dict[str, list[Excursion]], settings: Settings
) -> Iterator[Finding]:
    """Find the workers whose steps slowed down during the run.

    A slow fabric slows every worker's step. Where only a few slow down, or one host, it is they.
    """
    found = [
        (worker, each)
        for worker in workers
        for each in slowed.get(worker["resource"], ())
        if worker["clock"] <= each.clock <= worker["last_clock"]
    ]
    names = {worker["resource"] for worker, _ in found}
    topology = context.cluster.topology(workers[0]["clock"])
    is_one_host = len({topology.host(name) or name for name in names}) == 1
    if 2 * len(names) > len(workers) or not (
        is_one_host or len(names) <= _few(len(workers), settings)
    ):
        return
    for worker, each in found:
        yield Finding(
            "straggler",
            each.resource,
            f"{each.summary}, while most other workers kept their pace",
            "inferred",
            each.events,
            each.clock,
            each.to_clock or worker["to_clock"],
            related=distinct([worker["job"]]),
        )


DETECTORS = (
    Detector(
        "straggler",
        stragglers,
        Harm.SLOWS,
        is_hardware=True,
        is_incident=True,
        read_ahead=query_ahead("workers"),
        thresholds={
            "factor": Threshold(
                1.5,
                "A worker's steps take this many times those of all its peers, or of its own past.",
            ),
            "deviations": Threshold(5.0, "It must also lie this many standard errors from them."),
            "baseline_samples": Threshold(3, "How many samples a worker needs to be judged."),
            "share": Threshold(
                0.05,
                "The share of workers that may be slow. More are taken for a stage.",
            ),
        },
    ),
)
