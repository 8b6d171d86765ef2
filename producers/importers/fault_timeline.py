"""Brings the log's raises and clears of one fault in line with all that is known by now."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Draft
from fabriclog.schemas.model import Event


def still_needed(wanted: list[Draft], held: list[Event]) -> Iterator[Draft]:
    """The wanted drafts, with the facts under which they agree with the log or correct it.

    `wanted` and `held` are of one fault and one type. Each wanted one comes back with its fact.

    New evidence can only show that something happened sooner, or more often. So an event that is
    no longer wanted gives its fact to the one before it, which then takes its place.
    """
    times = {one.time for one in wanted}
    facts_by_time = {event["time"]: event["fact"] for event in held}
    taken = {event["fact"] for event in held}
    spare = sorted((event["time"], event["fact"]) for event in held if event["time"] not in times)
    for one in sorted(wanted, key=lambda one: -one.time):
        if one.time in facts_by_time:
            fact = facts_by_time[one.time]
        elif spare and spare[-1][0] > one.time:
            fact = spare.pop()[1]
        else:
            fact = one.fact
            while fact in taken:
                fact += "'"
        taken.add(fact)
        yield Draft(one.event | {"fact": fact}, one.follows, may_move_earlier=True)
