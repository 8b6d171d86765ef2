"""Puts suspects in order: a root above its symptoms, and repeats folded."""

from collections import defaultdict
from collections.abc import Iterable

from fabriclog.replay.cluster.inquiry import Layout
from fabriclog.replay.postmortem.suspects import Force, Suspect

# More symptoms alike than this become one line.
_ALIKE_KEPT_APART = 3
_MANY_PARTS = 3
_RIVALS_MAX = 64
# A finding, and those that it accounts for when they concern the same thing.
_LEADS_TO = {
    "pool_leak": ("pool_pressure", "overcommit", "fault"),
    "clock_skew": ("torn_save",),
    "pause_storm": ("degraded", "fault"),
    "link_flap": ("degraded",),
    "unauthorized_read": ("bulk_read",),
    "shared_domain_failure": ("fault",),
}


def rank(suspects: Iterable[Suspect], layout: Layout, end: int) -> list[Suspect]:
    """`end` is the clock of the trouble. What was still wrong then comes before what had passed."""
    everyone = _fold_repeats(suspects)
    _link_symptoms(everyone, layout)
    families: dict[Suspect, list[Suspect]] = defaultdict(list)
    for suspect in everyone:
        families[root_of(suspect)].append(suspect)

    def standing(root: Suspect) -> tuple[object, ...]:
        family = families[root]
        is_vouched_for = any(each.is_cited and each.force <= Force.BREAKS for each in family)
        is_current = any(each.ended >= end or each.is_cited for each in family)
        return not is_vouched_for, min(each.force for each in family), not is_current, *_turn(root)

    roots = sorted(families, key=standing)
    if roots and min(each.force for each in families[roots[0]]) <= Force.BREAKS:
        # Timeouts and the like that came after the best cause are put down to it.
        for root in [each for each in roots[1:] if _is_mere_report(each, roots[0])]:
            root.explained_by = roots[0]
            families[roots[0]] += families.pop(root)
    roots = [root for root in roots if root in families]
    symptoms = (
        sorted(
            (each for each in families[root] if each is not root),
            key=lambda s: (s.force, *_turn(s)),
        )
        for root in roots
    )
    return [*roots, *(each for family in symptoms for each in _fold_alike(family))]


def root_of(suspect: Suspect) -> Suspect:
    while suspect.explained_by is not None:
        suspect = suspect.explained_by
    return suspect


def _turn(suspect: Suspect) -> tuple[bool, int, str]:
    """A cut-off producer's clock says nothing, so it gives no place among the others."""
    is_known = suspect.order_known
    return not is_known, suspect.began if is_known else 0, suspect.resource or ""


def _is_mere_report(suspect: Suspect, cause: Suspect) -> bool:
    is_report = suspect.force == Force.REPORTS or (suspect.fault and not suspect.fault.is_real)
    return bool(is_report) and (suspect.began >= cause.began or not cause.order_known)


def _fold_repeats(suspects: Iterable[Suspect]) -> list[Suspect]:
    firsts: dict[tuple[object, ...], Suspect] = {}
    for each in sorted(suspects, key=lambda suspect: (not suspect.is_cited, suspect.began)):
        first = firsts.setdefault((each.resource, *each.likeness), each)
        if first is not each:
            _absorb(first, each)
            first.began, first.ended = min(first.began, each.began), max(first.ended, each.ended)
    return list(firsts.values())


def _fold_alike(symptoms: list[Suspect]) -> list[Suspect]:
    alike: dict[tuple[str, ...], list[Suspect]] = defaultdict(list)
    for each in symptoms:
        alike[each.likeness].append(each)
    kept = []
    for first, *others in alike.values():
        if len(others) < _ALIKE_KEPT_APART:
            kept += [first, *others]
            continue
        for other in others:
            _absorb(first, other)
        first.summary += f" (and on {len(others):,} more)"
        kept.append(first)
    return kept


def _absorb(first: Suspect, repeat: Suspect) -> None:
    first.repeats += repeat.repeats
    first.force = min(first.force, repeat.force)
    first.cites |= repeat.cites
    first.absorbed += (*repeat.events, *repeat.absorbed)


def _link_symptoms(suspects: list[Suspect], layout: Layout) -> None:
    topology, fabric = layout
    by_event = {
        event: each for each in suspects if each.finding is None for event in each.all_events
    }
    on: dict[str | None, list[Suspect]] = defaultdict(list)
    accounts_for: dict[tuple[str, str | None], list[Suspect]] = defaultdict(list)
    for each in sorted(suspects, key=lambda suspect: (suspect.force, *_turn(suspect))):
        on[each.resource].append(each)
        for kind in _LEADS_TO.get(each.kind, ()):
            for name in (each.resource, *(each.finding.related if each.finding else ())):
                accounts_for[kind, name].append(each)
    wholes = {
        each: topology.above([each.resource, *_carriers(layout, each.resource)]) - {each.resource}
        for each in suspects
        if each.resource
    }
    failing_in: dict[str, set[str | None]] = defaultdict(set)
    for each, names in wholes.items():
        for name in names if each.fault is None or each.fault.is_real else ():
            failing_in[name].add(each.resource)

    def blame(effect: Suspect, candidates: Iterable[Suspect]) -> None:
        for cause in candidates:
            if effect.explained_by is None and root_of(cause) is not effect:
                effect.explained_by = cause

    # What events say of their causes comes first, and cannot be overturned by a guess below.
    for each in suspects:
        cited = [by_event[event] for event in each.cites if event in by_event]
        blame(each, sorted((c for c in cited if _may_be_root(c, each)), key=_turn))
    stale_grants = {each.events[-1]: each for each in suspects if each.kind == "stale_leader"}
    for each in suspects:
        if each.kind == "overcommit":
            blame(each, [stale_grants[event] for event in each.events if event in stale_grants])
        blame(each, [c for c in on[each.resource] if c.fault and _stands_in_for(c, each)])
        blame(each, [c for c in accounts_for[each.kind, each.resource] if _meet(c, each)])
        blame(
            each,
            (
                cause
                for name in sorted(wholes.get(each, ()))
                for cause in on.get(name, ())[:_RIVALS_MAX]
                if _is_hardware(cause)
                and _is_hardware(each)
                and cause.force <= each.force
                and _meet(cause, each)
                and (_may_be_first(cause, each) or len(failing_in[name]) >= _MANY_PARTS)
            ),
        )
    for each in suspects:
        earlier = [c for c in on[each.resource][:_RIVALS_MAX] if c.fault and each.fault]
        blame(each, [c for c in earlier if _brought_on(c, each)])
        # A node is declared down once a part of it has failed.
        for name in topology.ancestors(each.resource or "") if _is_hardware(each) else ():
            for whole in on.get(name, ()) if name == fabric.unit(each.resource or "") else ():
                if whole.fault and _brought_on(each, whole):
                    blame(whole, [each])


def _carriers(layout: Layout, name: str) -> list[str]:
    """What a link or an adapter cannot work without."""
    topology, fabric = layout
    if topology.kinds.get(name) == "nic":
        peers = {end for link in topology.links_at.get(name, ()) for end in (link.start, link.end)}
        return sorted(peers & fabric.switches)
    return list(topology.ends(name))


def _may_be_root(cited: Suspect, citing: Suspect) -> bool:
    """A fault may cite the sample or the note that showed it. That is evidence, and no cause."""
    return cited is not citing and (
        cited.fault is not None or cited.force <= max(citing.force, Force.BREAKS)
    )


def _stands_in_for(fault: Suspect, finding: Suspect) -> bool:
    is_guess = finding.kind in (
        "shared_domain_failure",
        "silent_source",
        "unflushed_kv",
        "link_flap",
    )
    return is_guess and _is_hardware(fault) and _meet(fault, finding)


def _is_hardware(suspect: Suspect) -> bool:
    if suspect.fault:
        return suspect.fault.is_real
    return suspect.kind in ("degraded", "shared_domain_failure", "silent_source")


def _meet(a: Suspect, b: Suspect) -> bool:
    is_lasting = a.kind in ("clock_skew", "unauthorized_read")
    return is_lasting or (a.began <= b.ended and b.began <= a.ended)


def _may_be_first(a: Suspect, b: Suspect) -> bool:
    return a.began <= b.began or not (a.order_known and b.order_known)


def _brought_on(a: Suspect, b: Suspect) -> bool:
    is_ordered = a.order_known and b.order_known and a.began < b.began <= a.ended
    return is_ordered and _is_hardware(a) and a.force <= max(b.force, Force.BREAKS)
