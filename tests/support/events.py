"""Short ways to write stamped events in the JSON form."""

import json


def event(stamp, type_name, /, **fields):
    """`stamp` is `source#seq@clock`, with `/epoch` after the source where it is not 1."""
    rest, _, clock = stamp.rpartition("@")
    name, _, seq = rest.rpartition("#")
    source, _, epoch = name.partition("/")
    numbers = {"epoch": int(epoch or 1), "seq": int(seq), "clock": int(clock)}
    return {"source": source, **numbers, "type": type_name, **fields}


def note(stamp, *causes, **fields):
    return event(stamp, "note", **{"message": "", "causes": list(causes), **fields})


def gpu(stamp, name, **fields):
    return event(stamp, "resource.declared", resource=name, kind="gpu", gpu_milli=1000, **fields)


def grant(stamp, allocation, resource, milli=1000, **fields):
    claims = [{"resource": resource, "gpu_milli": milli}]
    return event(stamp, "allocation.granted", allocation=allocation, claims=claims, **fields)


def release(stamp, allocation, **fields):
    return event(stamp, "allocation.released", allocation=allocation, **fields)


def write(stamp, *blocks, **fields):
    return event(stamp, "kv.written", holder="h", blocks=list(blocks), **fields)


def evict(stamp, *blocks, **fields):
    return event(stamp, "kv.evicted", holder="h", blocks=list(blocks), **fields)


def add(recorder, *events):
    recorder.append_lines(map(json.dumps, events))


def rows(recorder, query, at="head"):
    with recorder.at(at) as state:
        return [tuple(row.values()) for row in state.sql(query).to_pylist()]


EVERY_TYPE = [
    event("s#1@1", "resource.declared", resource="g", kind="gpu", domains=[], bytes=2**62),
    event("s#2@2", "link.declared", resource="l", to="b", one_way=False, **{"from": "a"}),
    event("s#3@3", "resource.retired", resource="g", time="1969-07-20T20:17:40.000001Z"),
    event("s#4@4", "allocation.requested", allocation="a", claims=[{"gpu_milli": 1}], prev=0),
    grant("s#5@5", "a", "g", term=-1, attrs={"": "", "é": "\0"}, causes=["a/b#c/1#2"]),
    event("s#6@6", "allocation.released", allocation="a", reason="", inferred=True, fact="f"),
    event("s#7@7", "fault.raised", fault="f", resource="g", severity="app", since="s/1#1"),
    event("s#8@8", "fault.cleared", fault="f"),
    write("s#9@9", "0", "18446744073709551615", parent_block="9223372036854775808", version=0),
    event("s#10@10", "kv.evicted", holder="h", blocks=[], tier="cpu", group="0"),
    event("s#11@11", "kv.cleared", holder="h"),
    event("s#12@12", "kv.read", holder="h", reader="r", tokens=9, hit_tokens=0),
    event("s#13@13", "job.saved", job="j", save="s", rank=0, ranks=2, step=5),
    event("s#14@14", "job.progressed", job="j"),
    event("s#15@15", "metric.sampled", resource="g", name="loss_ratio", value=1e-300),
    event("s#16@16", "operator.acted", action="drain", actor="ops"),
    event("s#17@17", "note", message="line\nbreak 😀"),
    event("s#18@18", "source.voided", voided_source="x", voided_epoch=0),
    event("s#19@19", "gap.accepted", left_out=["x/1#2-3"]),
    event("s#20@20", "source.blinded", stream="sacct", topics=["allocations"]),
    event("s#21@21", "source.recovered", stream="sacct", caught_up=True),
    event(
        "s#22@22",
        "checkpoint.marked",
        **{"name": "c", "part": 1, "parts": 1, "events": 0, "events_hash": "0"},
        **{"folds_version": 1, "digest": "d", "vector": ["s/1#1"], "voided_epochs": ["x/0"]},
    ),
    event("s#23@23", "round.announced", round=2**32),
    event("s#24@24", "source.heartbeat", dropped=[{"from_seq": 1, "to_seq": 2}]),
    event("s#25@25", "allocation.part", allocation="a", claims=[{"bytes": 1}], part=1, parts=1),
    event("s#26@26", "allocation.granted_in_parts", allocation="a", parts=1, job="j", term=2),
    event("s#27@27", "allocation.requested_in_parts", allocation="a", parts=9, tenant="t"),
    event("s#28@28", "kv.transferred", holder="h", to_holder="d", bytes=9, duration_us=4),
    event(f"s/{2**63 - 1}#99@{2**62 - 1}", "source.closed", last_on_topic={"kv": 12}),
]
