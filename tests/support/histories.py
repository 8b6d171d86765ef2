"""Seeded random histories, and the ways in which they reach a log.

Names come from small sets, so that events collide on them.
"""

import os
import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from support.model import parse_id, replay_order
from support.model_forms import QUANTITIES
from support.model_state import id_of

# "a" sorts before "a-1" as a source and after it within an id; case and UTF-8 test byte order.
EPOCHS = [("a", 1), ("a", 2), ("a", 10), ("a-1", 1), ("B", 0), ("é/1#'x", 2**53 - 1)]
TEXTS = ["x", "y", "", 'say "\\n"\n\t', "it's", "\uff5e", "\U0001f525"]
BLOCKS = [0, 7, 15760518052499183552, -2686226021210368064, "-1", str(2**64 - 1)]

# Each resource's usual kind and parents. Now and then a declaration ignores them.
RESOURCES = {
    "rack": ("rack", [None]),
    "n1": ("node", ["rack"]),
    "n2": ("node", ["rack", None]),
    "g1": ("gpu", ["n1", "n1", "n2"]),
    "g2": ("gpu", ["n1", "n2"]),
    'pool "é"': ("pool", ["n2", None]),
    "l1": ("link", [None]),
}

WEIGHTS = {
    "topology": {"resource.declared": 8, "link.declared": 2, "resource.retired": 1},
    "allocations": {"allocation.requested": 2, "allocation.granted": 7, "allocation.released": 4},
    "faults": {"fault.raised": 3, "fault.cleared": 2},
    "kv": {"kv.written": 9, "kv.evicted": 6, "kv.cleared": 1, "kv.read": 2},
    "jobs": {"job.saved": 1, "job.progressed": 1},
    "metrics": {"metric.sampled": 1},
    "control": {"operator.acted": 1, "note": 1, "round.announced": 0.5, "source.heartbeat": 1},
}
_TOPIC_OF = {name: topic for topic, weights in WEIGHTS.items() for name in weights}


def seeds(default):
    """FABRICLOG_TEST_SEEDS is a count, such as 500, or a range, such as 137-137."""
    first, _, last = os.environ.get("FABRICLOG_TEST_SEEDS", str(default)).partition("-")
    return range(int(first), int(last) + 1) if last else range(int(first))


@dataclass(frozen=True)
class History:
    whole: list
    """Each event as its source wrote it, in the order of writing."""
    increments: list
    """What reaches the log, as one list for each append."""

    @property
    def delivered(self):
        return [event for increment in self.increments for event in increment]


def random_history(seed, **rates):
    """A history with some of the troubles below, or with the rates that the caller sets."""
    rng = random.Random(seed)
    usual = {"loss": 0.06, "conflict": 0.06, "violation": 0.04, "fact": 0.2, "void": 0.04}
    rates = {name: rng.choice([0, rate]) for name, rate in usual.items()} | rates
    writer = _Writer(rng, {"split": random.Random(f"split {seed}").choice([0, 0.4, 0.4])} | rates)
    for _ in range(rng.randint(40, 130)):
        writer.write()
    writer.close_some()
    delivered = [event for event in writer.events if id_of(event) not in writer.lost]
    for event in list(delivered):
        if rng.random() < 0.1:
            delivered.append(rng.choice([event, _respell(rng, event)]))
        while rng.random() < rates["conflict"]:
            delivered.append(writer.rival(event))
    return History(writer.events, split(rng, arrange(rng, delivered)))


def arrange(rng, events):
    """In replay order, nearly so, backwards or in no order: each takes another path."""
    events = sorted(events, key=replay_order)
    manner = rng.choice(["in order", "few late", "few late", "backwards", "shuffled"])
    if manner == "few late":
        for _ in range(3):
            index = rng.randrange(len(events))
            events.insert(rng.randint(index, len(events)), events.pop(index))
    elif manner == "backwards":
        events.reverse()
    elif manner == "shuffled":
        rng.shuffle(events)
    return events


def split(rng, events):
    bounds = set(rng.sample(range(1, len(events)), rng.randint(1, 3)))
    if rng.random() < 0.5:
        bounds.add(max(1, len(events) - rng.randint(1, 3)))
    return [events[start:end] for start, end in pairwise([0, *sorted(bounds), len(events)])]


def random_time(rng):
    moment = datetime(2026, 3, 12) + timedelta(microseconds=rng.randrange(-(10**15), 10**11))
    return rng.choice([None, *[moment.isoformat() + "Z"] * 4])


def _respell(rng, event):
    """The same content with another time, and with defaults and orders that must not matter."""
    copy = event | {"time": random_time(rng), "inferred": bool(event.get("inferred"))}
    if "claims" in event:
        copy["claims"] = [dict.fromkeys(QUANTITIES, 0) | claim for claim in event["claims"][::-1]]
    if "blocks" in event:
        copy["blocks"] = [str(int(block) % 2**64) for block in event["blocks"]]
        copy = {"tier": "", "group": ""} | copy
    if "attrs" in event:
        copy["attrs"] = dict(reversed(event["attrs"].items()))
    defaults = {
        "fault.raised": {"severity": "fatal"},
        "allocation.requested": {"claims": []},
        "kv.written": {"hash_space": ""},
        "kv.read": {"blocks": []},
    }
    return defaults.get(event["type"], {}) | copy


class _Writer:
    def __init__(self, rng, rates):
        self.events, self.lost = [], set()
        self._rng, self._rates = rng, rates
        self._epochs = rng.sample(EPOCHS, rng.randint(2, len(EPOCHS)))
        self._inferred = {epoch for epoch in self._epochs if rng.random() < 0.25}
        self._first_clock = rng.choice([1, 1, 2**52, 2**61])
        self._cause_rate = rng.choice([0.1, 0.4])
        self._written = {epoch: [] for epoch in self._epochs}
        self._unreported = {epoch: [] for epoch in self._epochs}
        self._weights = {}
        favourites = rng.choice([(), ("kv",), ("topology", "allocations")])
        for topic, weights in WEIGHTS.items():
            scale = 4 if topic in favourites else 1
            self._weights |= {name: weight * scale for name, weight in weights.items()}

    def write(self, epoch=None, type_name=None):
        rng = self._rng
        epoch = epoch or rng.choice(self._epochs)
        body = self._body(type_name or self._random_type())
        if "claims" in body and self._rates["split"] and rng.random() < self._rates["split"]:
            bodies = in_parts(rng, body)
            # Now and then the writer dies before the closing event, or gets one part wrong.
            if rng.random() < self._rates["loss"]:
                bodies.pop()
            elif rng.random() < self._rates["conflict"]:
                bodies[0] |= rng.choice([{"allocation": "a1"}, {"part": 2}, {"parts": 3}])
        else:
            bodies = [body]
        for each in bodies:
            self._stamp(epoch, each)

    def _stamp(self, epoch, body):
        rng, own, causes = self._rng, self._written[epoch], []
        while self.events and rng.random() < self._cause_rate:
            causes.append(rng.choice(self.events[-12:]))
        floor = max([event["clock"] for event in causes + own[-1:]], default=self._first_clock - 1)
        clock = floor + rng.choice([1, 1, 1, 2, 5])
        if rng.random() < self._rates["violation"]:
            clock = max(1, floor - rng.choice([0, 0, 1, 8]))
        event = {"source": epoch[0], "epoch": epoch[1], "seq": len(own) + 1, "clock": clock}
        event |= {"causes": [id_of(cause) for cause in causes], "time": random_time(rng)} | body
        if epoch in self._inferred:
            event["inferred"] = True
        if epoch[1] == 1:
            same_topic = [e["seq"] for e in own if _topic(e) == _topic(event)]
            event["prev"] = max(same_topic, default=0)
        if event["type"] in ("source.heartbeat", "source.closed"):
            event["last_on_topic"] = {_topic(earlier): earlier["seq"] for earlier in own}
            event["dropped"] = self._unreported[epoch]
            self._unreported[epoch] = []
        self._maybe_lose(event)
        own.append(event)
        self.events.append(event)

    def close_some(self):
        for epoch in self._epochs:
            if self._rng.random() < 0.6:
                self.write(epoch, "source.closed")

    def rival(self, event):
        """Other content under the same id: of the same type, or of any topic."""
        rng = self._rng
        type_name = rng.choice([event["type"], self._random_type()])
        stamp = {name: event.get(name) for name in ("source", "epoch", "seq", "inferred")}
        stamp["clock"] = max(1, event["clock"] + rng.choice([0, 0, 0, -1, 1, 9]))
        stamp["causes"] = rng.choice([event["causes"], event["causes"], []])
        return stamp | {"time": random_time(rng)} | self._body(type_name)

    def _maybe_lose(self, event):
        source, epoch, seq = parse_id(id_of(event))
        follows_a_loss = f"{source}/{epoch}#{seq - 1}" in self.lost
        if self._rng.random() < (0.4 if follows_a_loss else self._rates["loss"]):
            self.lost.add(id_of(event))
            if self._rng.random() < 0.7:
                spans = self._unreported[source, epoch]
                extends = spans and spans[-1]["to_seq"] == seq - 1 and self._rng.random() < 0.7
                spans.append({"from_seq": spans.pop()["from_seq"] if extends else seq})
                spans[-1]["to_seq"] = seq

    def _random_type(self):
        if self._rng.random() < self._rates["void"]:
            return "source.voided"
        return self._rng.choices(list(self._weights), list(self._weights.values()))[0]

    def _body(self, type_name):
        return random_body(self._rng, type_name, self._epochs, self._rates["fact"])


def random_body(rng, type_name, epochs, fact_rate):
    """An event without its stamp. A void names one of `epochs`."""
    body = {"type": type_name} | _fields(rng, type_name, epochs)
    is_liveness = type_name in ("source.heartbeat", "source.closed")
    if not is_liveness and rng.random() < fact_rate:
        body["fact"] = f"fact-{rng.randrange(6)}"
    if rng.random() < 0.1:
        body["attrs"] = {key: rng.choice(TEXTS) for key in rng.sample([*TEXTS, "time"], 3)}
    return body


def in_parts(rng, body):
    """A grant or request as parts and a closing event, as if it were too large for one record."""
    count, shares = rng.randint(1, 3), [[], [], []]
    for claim in body["claims"]:
        shares[rng.randrange(count)].append(claim)
    parts = [
        {"type": "allocation.part", "allocation": body["allocation"], "claims": share}
        | {"part": number, "parts": count}
        for number, share in enumerate(shares[:count], 1)
    ]
    if "fact" in body and rng.random() < 0.3:
        parts[0]["fact"] = body["fact"]
    closing = body | {"type": f"{body['type']}_in_parts", "parts": count}
    del closing["claims"]
    return [*parts, closing]


def _topic(event):
    if event["type"].startswith("allocation."):
        return "allocations"
    return _TOPIC_OF.get(event["type"], "control")


def _fields(rng, type_name, epochs):
    pick = rng.choice

    def some(chance=0.5, **choices):
        return {name: pick(values) for name, values in choices.items() if rng.random() < chance}

    def several(values, most):
        return rng.choices(values, k=pick([0, *[1] * 4, *range(1, most + 1), most]))

    def claim():
        return (
            some(0.9, resource=[*names, "g1", "g2", "n1", "undeclared"])
            | some(0.8, gpu_milli=[0, 250, 500, 500, 1000, 1000, 2000])
            | some(0.15, cpu_milli=[0, 4, 9], bytes=[1, 2**62], bandwidth_mbps=[60, 100])
        )

    names = list(RESOURCES)
    resource = {"resource": pick(names)}
    allocation = {"allocation": pick(["a1", "a2", "a3", "a\\4"])}
    owner = some(job=["j1", "j2"], tenant=TEXTS)
    claims = [claim() for _ in several([None], 3)]
    fault = {"fault": pick(["f1", "f2", "f'3"])}
    holder = {"holder": pick(["g1", "g1", 'pool "é"'])}
    place = holder | some(0.2, tier=["", "cpu"], group=["", "cpu"])
    blocks = {"blocks": several(BLOCKS, 4)}
    match type_name:
        case "resource.declared":
            kind, parents = RESOURCES[resource["resource"]]
            return (
                resource
                | {"kind": kind, "parent": pick(parents)}
                | some(0.1, kind=["node", "gpu", "link"], parent=[*names, "undeclared"])
                | some(0.8 if kind == "gpu" else 0.2, gpu_milli=[0, 1000, 1000, 1000, 2000])
                | some(0.2, cpu_milli=[0, 8], bytes=[1, 2**63 - 1], bandwidth_mbps=[100])
                | some(0.3, domains=[several(names, 3)], aliases=[several(TEXTS[3:], 3)])
            )
        case "link.declared":
            ends = {"resource": pick(["l1", "l1", *names]), "from": pick(names), "to": pick(names)}
            return ends | some(medium=["nvlink", ""], one_way=[True, False], bandwidth_mbps=[100])
        case "resource.retired":
            return resource
        case "allocation.requested":
            return allocation | owner | some(claims=[claims])
        case "allocation.granted":
            return allocation | owner | {"claims": claims} | some(0.3, term=[-1, 0, 3])
        case "allocation.part":
            return allocation | {"claims": claims, "part": pick([1, 2]), "parts": pick([1, 2, 3])}
        case "allocation.requested_in_parts" | "allocation.granted_in_parts":
            return allocation | owner | {"parts": pick([1, 2, 3])}
        case "allocation.released":
            return allocation | some(reason=TEXTS)
        case "fault.raised":
            detail = some(kind=TEXTS, severity=["info", "app", "degraded", "fatal"], code=["79"])
            return fault | resource | detail | some(0.2, message=TEXTS, since=["a/1#1"])
        case "fault.cleared":
            return fault
        case "kv.written":
            detail = some(0.3, hash_space=["", "s"], model=TEXTS, parent_block=BLOCKS)
            return place | blocks | detail | some(0.3, version=[-1, 0, 2], bytes=[0, 4096])
        case "kv.evicted":
            return place | blocks
        case "kv.cleared":
            return holder | pick([{}, {name: place[name] for name in place.keys() & {"tier"}}])
        case "kv.read":
            detail = some(reader=TEXTS, request=["r1"], tokens=[0, 512], hit_tokens=[0, 256])
            return place | pick([blocks, {}]) | detail | some(0.2, version=[0, 2])
        case "job.saved":
            return {"job": "j1", "save": "s1", "rank": pick([0, 1]), "ranks": 2, "step": 100}
        case "job.progressed":
            return {"job": pick(["j1", "j2"])} | some(rank=[0, 1], step=[0, 7])
        case "metric.sampled":
            return resource | {
                "name": "step_ms",
                "value": pick([0.0, -0.0, 0.1, -3.0, 5e-324, 1e300]),
            }
        case "operator.acted":
            return {"action": "drain"} | some(resource=names, actor=TEXTS, message=TEXTS)
        case "note":
            return {"message": pick(TEXTS)}
        case "round.announced":
            return {"round": 2**32 + rng.randrange(3)}
        case "source.voided":
            return dict(zip(("voided_source", "voided_epoch"), pick(epochs), strict=True))
    return {}
