"""`pool_pressure` and `pool_leak`: memory pools that fill up."""

from collections.abc import Iterator

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import causal_if
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    query_ahead,
    query_rows,
)
from fabriclog.replay.phrases import distinct, duration, size


def pool_pressure(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find the stretches in which a pool was nearly full."""
    for row in query_rows(context, "pool_pressure", settings):
        what = "used_bytes" if row["is_sampled"] else "its claims"
        yield Finding(
            "pool_pressure",
            row["pool"],
            f"{what} reached {row['peak'] / row['capacity']:.0%} of its {size(row['capacity'])}",
            causal_if(row["is_sampled"] or row["has_one_writer"]),
            distinct((row["onset"], row["peak_event"])),
            row["clock"],
            row["to_clock"],
        )


def pool_leaks(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find an allocation that only grows, or many leases that one job keeps."""
    if not _has_pools(context):
        return
    leaking = set()
    for row in query_rows(context, "pool_leaks", _grown(settings)):
        leaking.add((row["job"], row["pool"]))
        yield Finding(
            "pool_leak",
            row["allocation"],
            f"it only grew, from {size(row['first'])} to {size(row['last'])}{_took(row['seconds'])}"
            f": {row['last'] / row['capacity']:.0%} of {row['pool']}",
            causal_if(row["has_one_writer"]),
            distinct(row["events"]),
            row["clock"],
            row["to_clock"],
            resource=row["pool"],
            related=distinct((row["pool"], row["job"])),
        )
    for row in query_rows(context, "lease_leaks", _kept(settings)):
        if (row["job"], row["pool"]) not in leaking:
            yield Finding(
                "pool_leak",
                row["job"],
                f"it took {row['leases']:,} leases{_took(row['seconds'])} and kept them: "
                f"{size(row['bytes'])}, {row['bytes'] / row['capacity']:.0%} of {row['pool']}",
                "inferred",
                distinct(row["events"]),
                row["clock"],
                row["to_clock"],
                resource=row["pool"],
                related=(row["pool"], row["job"]),
            )


def _read_leaks_ahead(context: Context, settings: Settings) -> None:
    if _has_pools(context):
        query_ahead("pool_leaks", _grown)(context, settings)
        query_ahead("lease_leaks", _kept)(context, settings)


def _has_pools(context: Context) -> bool:
    query = "SELECT true FROM store.topology_spans WHERE kind = 'pool' LIMIT 1"
    return context.once(query, lambda: bool(context.snapshot.rows(query)))


def _grown(settings: Settings) -> Settings:
    return {"growths": settings["growths"], "share": settings["share"]}


def _kept(settings: Settings) -> Settings:
    return {"leases": settings["leases"], "share": settings["share"]}


def _took(seconds: float | None) -> str:
    return f" in {duration(seconds)}" if seconds and seconds > 0 else ""


DETECTORS = (
    Detector(
        "pool_pressure",
        pool_pressure,
        Harm.SLOWS,
        read_ahead=query_ahead("pool_pressure", dict),
        thresholds={
            "share": Threshold(
                0.8, "The share of its capacity that claims or used_bytes must reach."
            ),
        },
    ),
    Detector(
        "pool_leak",
        pool_leaks,
        Harm.BREAKS,
        touches=lambda finding: [finding.resource or ""],
        is_about_job=True,
        explains=("pool_pressure", "overcommit", "fault"),
        is_incident=True,
        read_ahead=_read_leaks_ahead,
        thresholds={
            "growths": Threshold(
                2, "How often the allocation must have grown, without ever shrinking."
            ),
            "leases": Threshold(10, "Or how many leases one job must have kept."),
            "share": Threshold(0.5, "The share of the pool that it must reach."),
        },
    ),
)
