"""What the model makes of grants and requests that were written in parts."""

_SUFFIX = "_in_parts"


def lacking_parts(events):
    """The closing events that have no effect."""
    by_key = _by_key(events)
    return [event for event in events if _is_closing(event) and not _parts_of(event, by_key)]


def joined(events):
    """The events, with each closing one as the grant or request that it stands for."""
    by_key = _by_key(events)
    for event in events:
        if _is_closing(event):
            claims = [claim for part in _parts_of(event, by_key) for claim in part["claims"]]
            yield event | {"type": event["type"].removesuffix(_SUFFIX), "claims": claims}
        else:
            yield event


def never_closed(events):
    """For each closing event that parts promise and `events` lack, those parts."""
    by_key, promised = _by_key(events), {}
    for event in events:
        if event["type"] == "allocation.part":
            seq = event["seq"] + event["parts"] - event["part"] + 1
            key = (event["source"], event["epoch"], seq)
            if key not in by_key or not _is_closing(by_key[key]):
                promised.setdefault((key, event["allocation"]), []).append(event)
    return list(promised.values())


def _by_key(events):
    return {(event["source"], event["epoch"], event["seq"]): event for event in events}


def _is_closing(event):
    return event["type"].endswith(_SUFFIX)


def _parts_of(closing, by_key):
    """All its parts in order, or none."""
    count, parts = closing["parts"], []
    for number in range(1, count + 1):
        seq = closing["seq"] - count - 1 + number
        part = by_key.get((closing["source"], closing["epoch"], seq), {})
        found = tuple(map(part.get, ("type", "allocation", "part", "parts")))
        if found != ("allocation.part", closing["allocation"], number, count):
            return []
        if part["clock"] > closing["clock"]:
            return []
        parts.append(part)
    return parts
