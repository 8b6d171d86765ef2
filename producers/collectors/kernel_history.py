"""Makes the events of a kernel log's past what an import of the same lines gives."""

from fabriclog.producers.importers.format import Draft


def as_imported(drafts: list[Draft]) -> list[Draft]:
    """Fold each recount into its raise, where both are among the drafts.

    A follower raises a fault at its first line and again with its count. An import has seen all
    the lines, and raises it once. A momentary fault that is still open keeps its recount, as the
    clear that is yet to come is named after that.
    """
    ended = {one.follows[0] for one in drafts if one.event["type"] == "fault.cleared"}
    kept: dict[str, Draft] = {}
    folded_into: dict[str, str] = {}
    for one in drafts:
        cause = one.follows[0] if one.follows else ""
        if cause in folded_into:
            fact = one.fact.replace(cause, folded_into[cause])
            kept[fact] = Draft(one.event | {"fact": fact}, (folded_into[cause], *one.follows[1:]))
        elif _recounts(one, kept.get(cause)) and (
            one.fact in ended or "momentary" not in one.event["attrs"]
        ):
            first = kept[cause]
            kept[cause] = first._replace(event=first.event | {"attrs": one.event["attrs"]})
            folded_into[one.fact] = cause
        else:
            kept.setdefault(one.fact, one)
    return _in_turn(list(kept.values()))


def _recounts(draft: Draft, cause: Draft | None) -> bool:
    return (
        cause is not None
        and draft.event["type"] == cause.event["type"] == "fault.raised"
        and draft.event["fault"] == cause.event["fault"]
    )


def _in_turn(drafts: list[Draft]) -> list[Draft]:
    """Where the machine's clock was set back, make a fault's next event cite its last."""
    last: dict[str, Draft] = {}
    for index, one in enumerate(drafts):
        if (fault := one.event.get("fault")) is not None:
            if fault in last and one.time < last[fault].time:
                drafts[index] = one._replace(follows=(*one.follows, last[fault].fact))
            last[fault] = one
    return drafts
