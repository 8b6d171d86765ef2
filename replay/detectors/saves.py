"""`torn_save`: a training checkpoint that cannot be trusted."""

from collections.abc import Iterator

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, Finding, Settings, nothing


def torn_saves(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find the training saves that cannot be trusted.

    A torn save is a danger until the job has a whole one again.
    """
    next_whole: dict[str, int] = {}
    for save in reversed(context.cluster.saves.all):
        if save.tear is None and len(save.shards) >= save.ranks:
            next_whole[save.job] = save.last.event.clock
        elif tear := save.tear:
            yield Finding(
                "torn_save",
                save.job,
                f"the save {save.name} is torn: {tear.reason}",
                tear.evidence,
                tear.events,
                save.first.event.clock,
                next_whole.get(save.job),
                resource=next(iter(tear.sources), None),
                related=tear.sources,
            )


DETECTORS = (
    Detector(
        "torn_save",
        torn_saves,
        Harm.BREAKS,
        touches=nothing,
        is_about_job=True,
        strikes="at a restart",
        is_incident=True,
        read_ahead=lambda context, settings: context.cluster.saves.read_ahead(),
    ),
)
