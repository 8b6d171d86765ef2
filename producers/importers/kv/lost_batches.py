"""Records the batches that a recording lacks as a gap."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Draft, ImportContext, fingerprint
from fabriclog.producers.importers.kv.frames import LOST_BATCHES_MAX
from fabriclog.schemas.ids import Epoch


def gap(
    source: str, holder: str, first_lost: int, found: int, time: int, context: ImportContext
) -> Iterator[Draft]:
    """The gap before the batch `found`.

    It is an epoch of its own that lacks all but its close, so that it can be voided once filled.
    """
    epoch = Epoch(source, int(fingerprint(holder, first_lost, found, time), 16) >> 11)
    if epoch in context.history.epochs([source]):
        return
    context.warnings.append(
        f"{holder} lacks batches {first_lost} to {found - 1}, which shows as a gap; "
        f"if you import them later, close it with `fabriclog void {epoch}`"
    )
    count = min(found - first_lost, LOST_BATCHES_MAX)
    yield Draft(
        {
            **epoch._asdict(),
            "seq": count + 1,
            "clock": context.history.placement().clock_at(time),
            "prev": 0,
            "inferred": True,
            "time": time,
            "type": "source.closed",
            "last_on_topic": {"kv": count},
            "dropped": [{"from_seq": 1, "to_seq": count}],
        }
    )
