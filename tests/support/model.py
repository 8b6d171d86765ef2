"""A slow, plain model of a log: which events count, cuts, gaps and happens-before.

It is the oracle of the property tests, so it imports nothing from the product. Events are in
their JSON form. A key is (source, epoch, seq), and `key[:2]` is its epoch.
"""

from dataclasses import dataclass
from datetime import datetime

from support import model_forms, model_parts
from support.model_state import Cluster, id_of, time_of


def key_of(event):
    return event["source"], event["epoch"], event["seq"]


def parse_id(text):
    rest, seq = text.rsplit("#", 1)
    source, epoch = rest.rsplit("/", 1)
    return source, int(epoch), int(seq)


def causes_of(event):
    return [parse_id(cause) for cause in event.get("causes") or []]


def replay_order(event):
    return event["clock"], event["source"].encode(), event["epoch"], event["seq"]


@dataclass(frozen=True)
class Cut:
    keys: frozenset
    voided: frozenset
    # A cut by clock might also have held the missing event right after an epoch's last one.
    by_clock: bool = False
    # A checkpoint keeps the gaps that it had when it was made.
    left_out: list | None = None


@dataclass(frozen=True)
class Expected:
    views: dict
    digest: str
    complete: bool
    events: int


class Model:
    def __init__(self, delivered):
        copies = {}
        for event in delivered:
            copies.setdefault(key_of(event), []).append(event)
        self.events = {key: min(rivals, key=_precedence) for key, rivals in copies.items()}
        self.conflicts = {
            key
            for key, rivals in copies.items()
            if len(set(map(model_forms.canonical, rivals))) > 1
        }
        self.voided = _voided_epochs(self.events.values())

    def cut(self, position):
        kind, _, argument = position.partition(":")
        if kind == "head":
            keys = self.events
        elif kind == "clock":
            keys = [key for key, event in self.events.items() if event["clock"] <= int(argument)]
        elif kind == "past":
            keys = self.past(parse_id(argument)) & self.events.keys()
        elif kind == "stable":
            keys = self._stable()
        else:
            return self.cut(f"clock:{self.events[parse_id(position)]['clock']}")
        return Cut(frozenset(keys), self.voided, by_clock=kind in ("head", "clock"))

    def checkpoint(self, cut):
        """The cut as a checkpoint made now records it."""
        unvoided = [self.events[key] for key in cut.keys if key[:2] not in cut.voided]
        lacking = {
            (source, epoch, seq)
            for source, epoch, first, last in self._gaps_in(cut, unvoided)
            for seq in range(first, last + 1)
        }
        for event in unvoided:
            for source, epoch, last in [key_of(event), *causes_of(event)]:
                if (source, epoch) not in cut.voided:
                    lacking.update((source, epoch, seq) for seq in range(1, last + 1))
        return Cut(cut.keys, cut.voided, left_out=_ranges(lacking - cut.keys))

    def at(self, cut):
        events = sorted((self.events[key] for key in cut.keys), key=replay_order)
        unvoided = [event for event in events if key_of(event)[:2] not in cut.voided]
        partial = model_parts.lacking_parts(unvoided)
        effective = _first_of_each_fact([event for event in unvoided if event not in partial])
        cluster = Cluster(model_parts.joined(effective))
        gaps = self._gaps_in(cut, unvoided) if cut.left_out is None else cut.left_out
        views = cluster.views() | {
            "events": [
                _event_row(event, event in unvoided, event in effective) for event in events
            ],
            "gaps": [
                dict(zip(("source", "epoch", "from_seq", "to_seq"), gap, strict=True))
                for gap in gaps
            ],
            "findings": cluster.findings + list(self._record_findings(unvoided)),
        }
        # A checkpoint's gaps are all that it lacks, as a void epoch's events are not needed.
        leaves_out_a_cause = cut.left_out is None and any(
            earlier not in cut.keys for event in unvoided for earlier in self._needs(event)
        )
        complete = not (gaps or leaves_out_a_cause or partial or self._may_lack_a_closing(cut))
        return Expected(views, model_forms.digest(views), complete, len(events))

    def events_hash(self, cut):
        return model_forms.events_hash(self.events[key] for key in cut.keys)

    def past(self, key, barred=frozenset()):
        """The key and all before it, present or not, with no seq step in a barred epoch."""
        found, waiting = set(), [key]
        while waiting:
            source, epoch, seq = current = waiting.pop()
            if current in found:
                continue
            found.add(current)
            if seq > 1 and (source, epoch) not in barred:
                waiting.append((source, epoch, seq - 1))
            waiting += causes_of(self.events.get(current, {}))
        return found

    def order(self, first_id, second_id):
        """The relation, and the evidence of a before or an after."""
        first, second = parse_id(first_id), parse_id(second_id)
        if first == second:
            return "same", None
        inferred = {key[:2] for key, event in self.events.items() if event.get("inferred")}
        for relation, earlier, later in (("before", first, second), ("after", second, first)):
            if earlier in self.past(later):
                return relation, "causal" if earlier in self.past(later, inferred) else "inferred"
        if self._may_hide(first, second) or self._may_hide(second, first):
            return "unknown", None
        return "concurrent", None

    def _may_hide(self, earlier, later):
        """Could a missing event in the past of `later` follow from `earlier`?"""
        past = self.past(later)
        present = [self.events[key] for key in past if key in self.events]
        for source, epoch, seq in past - self.events.keys() - self.past(earlier):
            following = (source, epoch, seq + 1)
            if following not in past:
                citing = [event for event in present if (source, epoch, seq) in causes_of(event)]
                bound = min(event["clock"] for event in citing)
            elif following in self.events:
                bound = self.events[following]["clock"]
            else:
                continue
            if bound > self.events[earlier]["clock"] + 1:
                return True
        return False

    def _may_lack_a_closing(self, cut):
        """Whether a large grant that the log has only parts of may have happened within the cut."""
        unvoided = [event for key, event in self.events.items() if key[:2] not in cut.voided]
        return cut.by_clock and any(
            all(key_of(part) in cut.keys for part in parts)
            for parts in model_parts.never_closed(unvoided)
        )

    def _needs(self, event):
        """The event's causes and the earlier events of its epoch, where the log has them."""
        source, epoch, seq = key_of(event)
        earlier = [(source, epoch, number) for number in range(1, seq)]
        return [key for key in earlier + causes_of(event) if key in self.events]

    def _stable(self):
        dropped = {
            (*key[:2], seq)
            for key, event in self.events.items()
            for span in event.get("dropped") or []
            for seq in range(span["from_seq"], span["to_seq"] + 1)
        } - self.events.keys()
        keys = set(self.events)

        def is_supported(key):
            return key[:2] in self.voided or all(
                (source, epoch, seq) in keys or (source, epoch, seq) in dropped
                for source, epoch, last in [key, *causes_of(self.events[key])]
                if (source, epoch) not in self.voided
                for seq in range(1, last + 1)
            )

        while unsupported := {key for key in keys if not is_supported(key)}:
            keys -= unsupported
        return keys

    def _all_gaps(self, voided):
        named = set(self.events)
        for key, event in self.events.items():
            if key[:2] not in voided:
                named.update(causes_of(event))
        expected = {
            (source, epoch, seq)
            for source, epoch, last in named
            if (source, epoch) not in voided
            for seq in range(1, last + 1)
        }
        return _ranges(expected - self.events.keys())

    def _gaps_in(self, cut, unvoided):
        reach = [(source, epoch, seq + cut.by_clock) for source, epoch, seq in cut.keys]
        reach += [key for event in unvoided for key in causes_of(event) if key not in self.events]
        return [
            (source, epoch, first, last)
            for source, epoch, first, last in self._all_gaps(cut.voided)
            if any(key[:2] == (source, epoch) and first <= key[2] for key in reach)
        ]

    def _record_findings(self, unvoided):
        for event in unvoided:
            key = key_of(event)
            if key in self.conflicts:
                yield {"kind": "conflicting_duplicate", "subject": id_of(event)}
            before = sorted(other for other in self.events if other[:2] == key[:2] and other < key)
            if any(
                other in self.events and self.events[other]["clock"] >= event["clock"]
                for other in before[-1:] + causes_of(event)
            ):
                yield {"kind": "clock_violation", "subject": id_of(event)}


def _ranges(keys):
    ranges = []
    for source, epoch, seq in sorted(keys):
        first = ranges.pop()[2] if (source, epoch, seq - 1) in keys else seq
        ranges.append((source, epoch, first, seq))
    return ranges


def _precedence(event):
    time = time_of(event)
    return event["clock"], model_forms.canonical(event), time is None, time or datetime.min


def _voided_epochs(events):
    voids = sorted((e for e in events if e["type"] == "source.voided"), key=replay_order)
    targets = {key_of(void): (void["voided_source"], void["voided_epoch"]) for void in voids}
    opponents = {
        key: {other for other in targets if targets[other] == key[:2] != other[:2]}
        for key in targets
    }
    effective, undecided = set(), list(targets)

    def behind(key):
        """The undecided voids on which this one's effect depends."""
        found = opponents[key] & set(undecided)
        while more := {o for k in found for o in opponents[k] if o in undecided} - found:
            found |= more
        return found

    while undecided:
        # Either nothing undecided opposes these, or only their own cycle does.
        free = [key for key in undecided if all(key in behind(other) for other in behind(key))]
        effective.add(winner := free[-1])
        settled = {winner} | opponents[winner] | {k for k in undecided if winner in opponents[k]}
        undecided = [key for key in undecided if key not in settled]
    return frozenset(targets[key] for key in effective)


def _first_of_each_fact(events):
    seen, first = set(), []
    for event in events:
        fact = None if event["type"] in ("source.voided", "allocation.part") else event.get("fact")
        if fact is None or fact not in seen:
            first.append(event)
        seen.add(fact)
    return first


def _event_row(event, is_unvoided, is_effective):
    return {name: event[name] for name in ("source", "epoch", "seq", "clock", "type")} | {
        "id": id_of(event),
        "causes": model_forms.sorted_set(event.get("causes") or []),
        "time": time_of(event),
        "inferred": bool(event.get("inferred")),
        "voided": not is_unvoided,
        "effective": is_effective,
    }
