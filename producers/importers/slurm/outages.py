"""Counts each outage of a Slurm node once, whichever of Slurm's records tell of it.

Accounting has a row for each outage, but begins a drain only when the node is empty, and keeps its
last reason alone. The controller's log has the true beginning, and `scontrol` what is out now. So an
outage that overlaps one of the same sort from another of these is that one: it keeps the facts that
it first got, begins at the earliest time that any gives, and ends as soon as any tells of its end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fabriclog.producers.importers.allocations import short_names, utc_text
from fabriclog.producers.importers.format import (
    Draft,
    ImportContext,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.slurm.node_states import is_operators, meaning_of
from fabriclog.schemas.times import SECOND

ACCOUNTING = "sacctmgr"
_WITNESSES = (ACCOUNTING, "slurmctld", "scontrol-nodes")
# A line of the log and the row that it led to may fall on either side of a second.
_SAME_MOMENT = 2 * SECOND
_NEVER = 1 << 63
_SILENT = ("down", "not_responding")


class Outage(NamedTuple):
    """A stretch in which a node was out of service. `witness` is the format that tells of it."""

    where: str
    node: str
    start: int
    end: int | None
    state: str
    reason: str
    user: str
    cluster: str | None
    witness: str = ACCOUNTING

    @property
    def words(self) -> str:
        return " ".join(self.reason.lower().split())

    @property
    def meaning(self) -> tuple[str, str]:
        return meaning_of(self.state or "DOWN", self.words)

    def is_also(self, other: "Outage") -> bool:
        """Whether two witnesses tell of one outage."""
        kinds = {self.meaning[0], other.meaning[0]}
        if self.witness == other.witness == ACCOUNTING or not (
            len(kinds) == 1 or kinds <= {*_SILENT}
        ):
            return False
        if abs(self.start - other.start) <= _SAME_MOMENT * (self.witness != other.witness):
            return True
        return max(self.start, other.start) < min(self.end or _NEVER, other.end or _NEVER)


class InService(NamedTuple):
    """A node was back in service at this time, or by this time if that is not `is_exact`."""

    node: str
    time: int
    is_exact: bool = True


@dataclass
class _Known:
    """An outage by all that is known of it. `named_for` is the start that is in its facts."""

    outage: Outage
    named_for: int
    witnesses: set[str] = field(default_factory=set)
    is_end_estimated: bool = False

    @property
    def key(self) -> str:
        return natural_key(ACCOUNTING, self.outage.node, self.named_for)

    def take_in(self, other: Outage, *, may_end: bool) -> None:
        own = self.outage
        if other.start < own.start - _SAME_MOMENT or other.start > own.start + _SAME_MOMENT:
            first, second = sorted((own, other), key=lambda one: one.start)
            told = [first.reason, *[second.reason] * (second.reason not in first.reason)]
            own = own._replace(start=first.start, reason="; then ".join(filter(None, told)))
        if may_end and other.end is not None and other.end < (own.end or _NEVER) - _SAME_MOMENT:
            own, self.is_end_estimated = own._replace(end=other.end), False
        self.outage = own._replace(user=own.user or other.user)


def outage_drafts(files: list[ParsedFile[Any]], context: ImportContext) -> Iterator[Draft]:
    """The events of the outages that these files tell of, in the light of all others."""
    own = [one for file in files for one in file.records if isinstance(one, Outage | InService)]
    others = (
        one
        for name in _WITNESSES
        if context.files.get(name) is not files
        for file in context.files.get(name, ())
        for one in file.records
        if isinstance(one, Outage | InService)
    )
    records: defaultdict[str, list[Outage | InService]] = defaultdict(list)
    for one in (*own, *others):
        records[one.node].append(one)
    nodes = {one.node for one in own}
    known, mine = _in_the_log(nodes, context), set(own)
    for node in sorted(nodes):
        told = _merge(records[node], known[node])
        for merged in {each.key: each for record, each in told if record in mine}.values():
            yield from _drafts(merged)


def _merge(
    records: list[Outage | InService], known: list[_Known]
) -> list[tuple[Outage | InService, _Known]]:
    """Joins one node's records with what is known. Gives each with an outage that it tells of."""
    told: list[tuple[Outage | InService, _Known]] = []
    by_start = {one.named_for: one for one in known}
    outages = [one for one in records if isinstance(one, Outage)]
    is_accounting_alone = all(
        one.witness == ACCOUNTING for one in (*outages, *(each.outage for each in known))
    )
    for outage in sorted(outages, key=lambda one: (_WITNESSES.index(one.witness), one.start)):
        same = [] if is_accounting_alone else _same_outages(outage, known)
        if (named := by_start.get(outage.start)) and named not in same:
            same = [named]
        if not same:
            known.append(new := _Known(outage, outage.start))
            by_start[outage.start] = new
            same = [new]
        for one in same:
            # Of several rows that one drain spans, the first gets its start and the last its end.
            part = outage if one is same[0] else outage._replace(start=one.outage.start)
            one.take_in(part, may_end=one is same[-1])
            one.witnesses.add(outage.witness)
            told.append((outage, one))
    for back in sorted(one for one in records if isinstance(one, InService)):
        for one in known:
            if one.outage.end is None and one.outage.start < back.time:
                one.outage = one.outage._replace(end=back.time)
                one.is_end_estimated = not back.is_exact
                told.append((back, one))
    return told


def _same_outages(outage: Outage, known: list[_Known]) -> list[_Known]:
    # Accounting's rows are never one another, so each takes over a different outage.
    free = (k for k in known if outage.witness != ACCOUNTING or ACCOUNTING not in k.witnesses)
    return sorted((k for k in free if k.outage.is_also(outage)), key=lambda k: k.outage.start)


def _in_the_log(nodes: Iterable[str], context: ImportContext) -> defaultdict[str, list[_Known]]:
    names, about = {natural_key(node) for node in nodes}, context.history.events_about
    ends = {one["fact"]: one["time"] for one in about("fault.cleared", ACCOUNTING, names)}
    known: defaultdict[str, list[_Known]] = defaultdict(list)
    for event in about("fault.raised", ACCOUNTING, names, ("resource", "code", "message", "attrs")):
        key, attrs = event["fact"].removesuffix("/raised"), dict(event["attrs"] or ())
        if (named_for := key.rpartition("/")[2]).isdecimal():
            span = event["time"], ends.get(f"{key}/cleared")
            words = event["code"] or "", event["message"] or "", attrs.get("user", "")
            told = attrs.get("cluster"), attrs.get("seen_in", ACCOUNTING)
            outage = Outage(key, event["resource"], *span, *words, *told)
            known[outage.node].append(_Known(outage, int(named_for)))
    return known


def _drafts(known: _Known) -> Iterator[Draft]:
    outage, key = known.outage, known.key
    where, node, start = outage[:3]
    fault, (kind, severity) = f"slurm/{node}@{utc_text(known.named_for)}", outage.meaning
    seen_in = None if outage.witness == ACCOUNTING else outage.witness
    attrs = {"cluster": outage.cluster, "user": outage.user, "seen_in": seen_in}
    said = {"resource": node, "message": outage.reason or None}
    yield from short_names({node: start})
    drafts = []
    if is_operators(outage.user, outage.state or "DOWN", outage.words):
        acted = {"action": kind, "actor": outage.user, **said}
        drafts.append(draft(where, "operator.acted", start, f"{key}/acted", (), **acted))
    raised = draft(
        where,
        "fault.raised",
        start,
        f"{key}/raised",
        [one.fact for one in drafts],
        fault=fault,
        kind=kind,
        severity=severity,
        code=outage.state or None,
        attrs={name: value for name, value in attrs.items() if value},
        **said,
    )
    drafts.append(raised)
    if outage.end is not None:
        fields = {
            "fault": fault,
            "attrs": {"estimated": "time"} if known.is_end_estimated else None,
        }
        drafts.append(
            draft(where, "fault.cleared", outage.end, f"{key}/cleared", [raised.fact], **fields)
        )
    yield from (one._replace(may_move_earlier=True) for one in drafts)
