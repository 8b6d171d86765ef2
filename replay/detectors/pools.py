"""`pool_pressure` and `pool_leak`."""

from collections.abc import Iterator

from fabriclog.replay.detectors.case import Case, Finding, causal_if, distinct
from fabriclog.replay.wording import duration, size


def pool_pressure(case: Case) -> Iterator[Finding]:
    for row in case.rows("pool_pressure", {"share": case.thresholds["pool_pressure"]["share"]}):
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


def pool_leaks(case: Case) -> Iterator[Finding]:
    for row in case.rows("pool_leaks", dict(case.thresholds["pool_leak"])):
        took = f" in {duration(row['seconds'])}" if (row["seconds"] or 0) > 0 else ""
        yield Finding(
            "pool_leak",
            row["allocation"],
            f"it only grew, from {size(row['first'])} to {size(row['last'])}{took}: "
            f"{row['last'] / row['capacity']:.0%} of {row['pool']}",
            causal_if(row["has_one_writer"]),
            distinct(row["events"]),
            row["clock"],
            row["to_clock"],
            resource=row["pool"],
            related=distinct((row["pool"], row["job"])),
        )
