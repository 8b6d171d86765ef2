"""InfiniteHBD's fault trace: starts and ends of faults on servers. Times are relative days."""

import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.options import TZ
from fabriclog.producers.importers.parsers.fields import plain_name
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_rows
from fabriclog.schemas.times import DAY

_NAME = "infinitehbd"
_TYPE_PARTS = ("Level", "Class", "Desc")
_UNMATCHED = "-unmatched"


def recognises(head: list[str]) -> bool:
    return has_json_keys(head, ("node_id", "event_time", "event_type", "fault_type"))


def parse(file: Input) -> Iterator[Draft]:
    """A draft for each start and each end.

    A fact is `infinitehbd/NODE/TYPE/TIME/N/start` or `.../end`. Ends are not yet paired.
    """
    occurrences: Counter[tuple[str, str]] = Counter()
    for row in json_rows(file):
        node, time = row.text("node_id"), row.time("event_time", DAY)
        step = plain_name(row.text("event_type"))
        if step not in ("faultstart", "faultend"):
            cause = f"must be fault_start or fault_end, not {row.text('event_type')!r}"
            raise row.error("event_type", cause)
        what = row.inner("fault_type").texts(*_TYPE_PARTS)
        kind = fingerprint(*(_as_compared(what.get(part, "")) for part in _TYPE_PARTS))[:8]
        instant = f"{natural_key(node)}/{kind}/{time}"
        occurrences[instant, step] += 1
        fault = f"{instant}/{occurrences[instant, step]}"
        if step == "faultend":
            fact = f"{_NAME}/{fault}/end"
            yield draft(row.where, "fault.cleared", time, fact, fault=fault + _UNMATCHED)
        else:
            yield draft(
                row.where,
                "fault.raised",
                time,
                f"{_NAME}/{fault}/start",
                fault=fault,
                resource=node,
                kind=what.get("Class"),
                message=what.get("Desc"),
                attrs={"level": what["Level"]} if "Level" in what else None,
            )


def _as_compared(text: str) -> str:
    """The text in a form in which an end that was typed a little differently finds its start."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def relate(files: list[ParsedFile[Draft]], context: ImportContext) -> Iterator[Draft]:
    """Pairs the ends with their starts.

    An end closes the oldest open fault of its node and type, whichever import brought that.
    """
    given = [one for file in files for one in file.records]
    raised = context.history.events("fault.raised", f"{_NAME}/", ["fault"])
    cleared = context.history.events("fault.cleared", f"{_NAME}/", ["fault"])
    # A pair in the log stays a pair. An end that found no start gets another chance.
    closes = {end["fact"]: end["fault"] for end in cleared if not end["fact"].endswith(_UNMATCHED)}
    closed = set(closes.values())
    given_facts = {one.fact for one in given}
    earlier_starts = [Draft(start) for start in raised if start["fact"] not in given_facts]
    waiting_ends = [
        Draft({"type": "fault.cleared", "fact": fact, "time": end["time"], "fault": end["fault"]})
        for end in cleared
        if (fact := end["fact"].removesuffix(_UNMATCHED)) not in closes and fact not in given_facts
    ]
    open_faults: defaultdict[str, deque[str]] = defaultdict(deque)
    for one in sorted([*earlier_starts, *given, *waiting_ends], key=lambda one: one.time):
        waiting = open_faults[one.fact.rsplit("/", 3)[0]]
        if one.fact.endswith("/start"):
            if (fault := one.event["fault"]) not in closed and fault not in waiting:
                waiting.append(fault)
            if one.fact in given_facts:
                yield one
            continue
        if one.fact not in closes and waiting:
            closes[one.fact] = waiting.popleft()
            closed.add(closes[one.fact])
        if fault := closes.get(one.fact):
            yield Draft(one.event | {"fault": fault}, (f"{_NAME}/{fault}/start",))
        elif one.fact in given_facts:
            yield Draft(one.event | {"fact": one.fact + _UNMATCHED})


FORMAT = Format(_NAME, recognises, parse, relate, keeps_order=True, options=(TZ,))
