"""`clock_skew` and `silent_source`: what is wrong with those who keep the record."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fabriclog.replay.detectors.case import Case, Finding, distinct
from fabriclog.replay.wording import count, duration, some


def clock_skews(case: Case) -> Iterator[Finding]:
    """The source that contradicts the most others is blamed first, which clears those."""
    tolerance = case.thresholds["clock_skew"]["seconds"]
    contradicted: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
    agreed: dict[tuple[str, str], int] = defaultdict(int)
    for pair in case.rows("dated_causes", {}):
        for side, source, other in (
            ("ahead of", pair["cited"], pair["citing"]),
            ("behind", pair["citing"], pair["cited"]),
        ):
            if pair["seconds"] > tolerance:
                contradicted[source, side][other] = pair
            else:
                agreed[source, side] += 1

    def guilt(suspect: tuple[str, str]) -> tuple[int, int]:
        return len(contradicted[suspect]), -agreed[suspect]

    while suspects := sorted(key for key, others in contradicted.items() if others):
        source, side = suspect = max(suspects, key=guilt)
        pairs = dict(contradicted[suspect])
        opposite = "behind" if side == "ahead of" else "ahead of"
        is_tied = any(guilt((other, opposite)) == guilt(suspect) for other in pairs)
        worst = max(pairs.values(), key=lambda pair: pair["seconds"])
        yield Finding(
            "clock_skew",
            source,
            f"its clock is at least {worst['seconds']:,.1f} s {side} {some(sorted(pairs))}, as an "
            "effect is dated so long before its cause"
            + ("; nothing shows which of them is wrong" if is_tied else ""),
            "inferred" if is_tied else "causal",
            tuple(worst["events"]),
            min(pair["clock"] for pair in pairs.values()),
            related=tuple(sorted(pairs)),
        )
        del contradicted[suspect]
        for other in pairs:
            del contradicted[other, opposite][source]


def silent_sources(case: Case) -> Iterator[Finding]:
    for row in case.rows("silences", dict(case.thresholds["silent_source"])):
        length = f"for {duration(row['seconds'])}" if row["seconds"] else "for long"
        beat = "heartbeat" if row["has_heartbeats"] else "regular event"
        ending = "and then went on" if row["resumed"] else "and never closed: its state is unknown"
        yield Finding(
            "silent_source",
            row["source"],
            f"it was silent {length}, missing {count(int(row['missed']), beat)}, {ending}",
            "inferred",
            distinct((row["last"], row["resumed"])),
            row["clock"],
            row["to_clock"],
        )
