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
