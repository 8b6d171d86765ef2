"""What events do to the cluster's state, applied one at a time to plain dictionaries."""

from collections import Counter
from datetime import datetime

from support.model_forms import QUANTITIES, sorted_set, unsigned
from support.model_overcommit import Grant, Moment, Overcommits

_RESOURCE_FIELDS = ("kind", "parent", "domains", "aliases", *QUANTITIES)
_LINK_FIELDS = ("from", "to", "medium", "one_way")


def id_of(event):
    return f"{event['source']}/{event['epoch']}#{event['seq']}"


def time_of(event):
    """As the views hold it: UTC with no zone."""
    if event.get("time") is None:
        return None
    return datetime.fromisoformat(event["time"]).replace(tzinfo=None)


class Spans:
    """The rows that each key has now, and all that it ever had."""

    def __init__(self):
        self.open = {}
        self.history = []

    def start(self, key, rows, event):
        self.end(key, event)
        self.open[key] = [row | _edge("from", event) | _edge("to", None) for row in rows]
        self.history += self.open[key]

    def end(self, key, event):
        for row in self.open.pop(key, []):
            row.update(_edge("to", event))

    def rows(self):
        return [
            {name: value for name, value in row.items() if not name.startswith(("from_", "to_"))}
            for rows in self.open.values()
            for row in rows
        ]


class Cluster:
    def __init__(self, effective_events):
        self.resources, self.allocations = Spans(), Spans()
        self.faults, self.blocks = Spans(), Spans()
        self.reads = []
        self.findings = []
        self._declared = {}
        self._owners = {}
        self._spread = set()
        moments = []
        for event in effective_events:
            self._apply(event)
            moments.append(self._moment())
        for name in Overcommits(moments).subjects():
            self._find("overcommit", name)

    def views(self):
        return {
            "resources": self.resources.rows(),
            "links": [
                {
                    "resource": name,
                    "from_resource": fields["from"],
                    "to_resource": fields["to"],
                    "medium": fields.get("medium"),
                    "one_way": fields.get("one_way", False),
                }
                for name, fields in self._declared.items()
                if fields["kind"] == "link" and "from" in fields
            ],
            "allocations": self.allocations.rows(),
            "faults": self.faults.rows(),
            "kv_blocks": self.blocks.rows(),
            "kv_reads": self.reads,
            "resource_history": self.resources.history,
            "allocation_history": self.allocations.history,
            "fault_history": self.faults.history,
            "kv_history": self.blocks.history,
        }

    def _apply(self, event):
        effects = {
            "resource.declared": self._declare,
            "link.declared": lambda link: self._declare(link | {"kind": "link"}),
            "resource.retired": self._retire,
            "allocation.requested": self._request,
            "allocation.granted": self._grant,
            "allocation.released": self._release,
            "fault.raised": self._raise,
            "fault.cleared": self._clear_fault,
            "kv.written": self._write,
            "kv.evicted": self._evict,
            "kv.cleared": self._clear_holder,
            "kv.read": self._read,
        }
        if event["type"] in effects:
            effects[event["type"]](event)

    def _moment(self):
        exceeded = {
            (name, quantity)
            for name in self._declared
            for quantity in QUANTITIES
            if self._is_exceeded(name, quantity)
        }
        grants = [Grant(rows, name in self._spread) for name, rows in self.allocations.open.items()]
        declared = {name: dict(fields) for name, fields in self._declared.items()}
        return Moment(declared, grants, exceeded)

    def _find(self, kind, subject):
        self.findings.append({"kind": kind, "subject": subject})

    def _declare(self, event):
        fields = self._declared.setdefault(event["resource"], {})
        fields.update(_given(event, _RESOURCE_FIELDS + _LINK_FIELDS))
        row = {"resource": event["resource"]} | _pick(fields, _RESOURCE_FIELDS)
        for name in ("domains", "aliases"):
            row[name] = sorted_set(row[name] or [])
        self.resources.start(event["resource"], [row], event)

    def _retire(self, event):
        self._declared.pop(event["resource"], None)
        self.resources.end(event["resource"], event)

    def _request(self, event):
        if event["allocation"] not in self.allocations.open:
            self._note_owner(event)

    def _note_owner(self, event):
        owner = self._owners.setdefault(event["allocation"], {"job": None, "tenant": None})
        owner.update(_given(event, ("job", "tenant")))
        return owner

    def _grant(self, event):
        shared = _pick(event, ("allocation", "term")) | self._note_owner(event)
        rows = [
            shared
            | {"resource": claim.get("resource")}
            | {quantity: claim.get(quantity) or 0 for quantity in QUANTITIES}
            for claim in event["claims"]
        ]
        self.allocations.start(event["allocation"], rows, event)
        self._spread.discard(event["allocation"])
        if len(rows) > 1 and (event.get("fact") or "").startswith("sacct/"):
            self._spread.add(event["allocation"])

    def _release(self, event):
        if self._owners.pop(event["allocation"], None) is None:
            self._find("unmatched_release", event["allocation"])
        self.allocations.end(event["allocation"], event)

    def _raise(self, event):
        row = _pick(event, ("fault", "resource", "kind", "code", "message"))
        row["severity"] = event.get("severity") or "fatal"
        self.faults.start(event["fault"], [row], event)

    def _clear_fault(self, event):
        if event["fault"] not in self.faults.open:
            self._find("unmatched_clear", event["fault"])
        self.faults.end(event["fault"], event)

    def _write(self, event):
        for key, mentions in _residencies(event).items():
            (before,) = self.blocks.open.get(key, [{"copies": 0, "version": None}])
            row = dict(zip(("holder", "tier", "kv_group", "block"), key, strict=True))
            row |= _pick(event, ("bytes", "model")) | {"hash_space": event.get("hash_space") or ""}
            if event.get("version") is None:
                row |= {"copies": before["copies"] + mentions, "version": before["version"]}
            else:
                row |= {"copies": 1, "version": event["version"]}
            self.blocks.start(key, [row], event)

    def _evict(self, event):
        unmatched = False
        for key, mentions in _residencies(event).items():
            (before,) = self.blocks.open.get(key, [{"copies": 0}])
            left = before["copies"] - mentions
            unmatched = unmatched or left < 0
            if left > 0:
                self.blocks.start(key, [before | {"copies": left}], event)
            else:
                self.blocks.end(key, event)
        if unmatched:
            self._find("unmatched_evict", event["holder"])

    def _clear_holder(self, event):
        for key in list(self.blocks.open):
            if key[0] == event["holder"] and event.get("tier", "") in ("", key[1]):
                self.blocks.end(key, event)

    def _read(self, event):
        columns = ("holder", "reader", "request", "tokens", "hit_tokens")
        self.reads.append({"id": id_of(event)} | _pick(event, columns))

    def _is_exceeded(self, name, quantity):
        family = {name}
        while children := {
            child
            for child, fields in self._declared.items()
            if fields.get("parent") in family and child not in family
        }:
            family |= children
        load = Counter()
        for claims in self.allocations.open.values():
            for claim in claims:
                load[claim["resource"]] += claim[quantity]
        known = {member for member in family if quantity in self._declared[member]}
        if not known:
            return False
        if name not in known:
            if self._declared[name]["kind"] != "node" and not load[name]:
                return False
            for part in family - known - {name}:
                is_gpu = self._declared[part]["kind"] == "gpu"
                if load[part] or (quantity == "gpu_milli" and is_gpu):
                    return False
        capacity = sum(self._declared[member][quantity] for member in known)
        return sum(load[member] for member in family) > capacity


def _residencies(event):
    place = (event["holder"], event.get("tier") or "", event.get("group") or "")
    return Counter((*place, unsigned(block)) for block in event["blocks"])


def _pick(fields, names):
    return {name: fields.get(name) for name in names}


def _given(fields, names):
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _edge(side, event):
    values = (event["clock"], id_of(event), time_of(event)) if event else (None, None, None)
    return dict(zip((f"{side}_clock", f"{side}_event", f"{side}_time"), values, strict=True))
