"""The canonical form and the digest, written from their definition and from no product code."""

import hashlib
import struct

QUANTITIES = ("gpu_milli", "cpu_milli", "bytes", "bandwidth_mbps")

DIGEST_COLUMNS = {
    "resources": ("resource", "kind", "parent", "domains", "aliases", *QUANTITIES),
    "links": ("resource", "from_resource", "to_resource", "medium", "one_way"),
    "allocations": ("allocation", "job", "tenant", "resource", *QUANTITIES),
    "faults": ("fault", "resource", "kind", "severity", "code", "message"),
    "kv_blocks": ("holder", "tier", "kv_group", "block", "copies", "version", "bytes"),
}

_DIGEST_DEFAULTS = {
    "resources": {"domains": [], "aliases": []},
    "allocations": dict.fromkeys(QUANTITIES, 0),
    "faults": {"severity": "fatal"},
    "kv_blocks": {"tier": "", "kv_group": ""},
}
_EVENT_DEFAULTS = {
    "inferred": False,
    "tier": "",
    "group": "",
    "hash_space": "",
    "severity": "fatal",
}
_SETS = ("causes", "domains", "aliases", "vector", "left_out", "voided_epochs")


def unsigned(block):
    return int(block) % 2**64


def sorted_set(names):
    return sorted(set(names), key=str.encode)


def canonical(event):
    """The canonical form of an event in its JSON form, as bytes."""
    fields = _without(event, _EVENT_DEFAULTS)
    fields.pop("time", None)
    for name, value in list(fields.items()):
        if value in ([], {}) and name not in ("domains", "aliases"):
            del fields[name]
        elif name in _SETS:
            fields[name] = sorted_set(value)
        elif name == "claims":
            claims = [_without(claim, dict.fromkeys(QUANTITIES, 0)) for claim in value]
            fields[name] = sorted(claims, key=_encode)
        elif name in ("dropped", "cut_off"):
            fields[name] = sorted(value, key=_encode)
        elif name == "blocks":
            fields[name] = [str(unsigned(block)) for block in value]
        elif name == "parent_block":
            fields[name] = str(unsigned(value))
        elif name == "value":
            fields[name] = struct.pack(">d", value).hex()
    return _encode(fields)


def events_hash(events):
    return _sum_of_hashes(canonical(event) for event in events)


def digest(views):
    lines = ""
    for view, columns in DIGEST_COLUMNS.items():
        forms = []
        for row in views[view]:
            fields = _without({name: row[name] for name in columns}, _DIGEST_DEFAULTS.get(view, {}))
            if "block" in fields:
                fields["block"] = str(fields["block"])
            forms.append(_encode(fields))
        lines += f"{view} {len(forms)} {_sum_of_hashes(forms)}\n"
    return "1:" + hashlib.sha256(lines.encode()).hexdigest()[:32]


def _sum_of_hashes(forms):
    total = sum(int.from_bytes(hashlib.md5(form).digest(), "little") for form in forms)
    return f"{total % 2**128:032x}"


def _without(fields, defaults):
    return {
        name: value
        for name, value in fields.items()
        if value is not None and value != defaults.get(name)
    }


def _encode(value):
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, int):
        return str(value).encode()
    if isinstance(value, str):
        return b'"' + value.replace("\\", "\\\\").replace('"', '\\"').encode() + b'"'
    if isinstance(value, list):
        return b"[" + b",".join(map(_encode, value)) + b"]"
    members = (_encode(key) + b":" + _encode(value[key]) for key in sorted_set(value))
    return b"{" + b",".join(members) + b"}"
