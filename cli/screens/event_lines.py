"""One line of words for a row of the state, or for what an event did."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fabriclog.cli.output import time_text
from fabriclog.cli.screens import units
from fabriclog.replay.phrases import count, some
from fabriclog.schemas.model import CLOSING_TYPES, ENVELOPE_FIELDS, KV_DELTAS
from fabriclog.schemas.times import from_iso

if TYPE_CHECKING:
    from fabriclog.replay.steps import Step

Row = dict[str, Any]

_NAMES_SHOWN = 2
_LINE_WIDTH_MAX = 200


def describe_row(view: str, row: Row) -> str:
    match view:
        case "resources":
            place = row["parent"] and f"in {row['parent']}"
            domains = row["domains"] and f"depends on {_some(row['domains'])}"
            aliases = row["aliases"] and f"also {_some(row['aliases'])}"
            return _named(row["resource"], row["kind"], place, _amounts([row]), domains, aliases)
        case "links":
            ends = (
                f"{row['from_resource']} {'->' if row['one_way'] else '<->'} {row['to_resource']}"
            )
            return _named(row["resource"], ends, row["medium"])
        case "allocations":
            return f"{_owner(row)} holds {_claims([row])}"
        case "faults":
            what = (row["severity"], row["kind"], row["code"], row["message"])
            return _named(f"{row['fault']} on {row['resource']}", *what)
    copies = row["copies"] != 1 and f"{row['copies']} copies"
    version = row["version"] is not None and f"version {row['version']}"
    details = (row["tier"], row["kv_group"], copies, version, units.size(row["bytes"]))
    return _named(f"block {row['block']} at {row['holder']}", *details)


def describe_fault(row: Row) -> str:
    """What a fault is, or else its name."""
    return " ".join(filter(None, (row["kind"], row["code"], row["message"]))) or row["fault"]


def describe_step(step: "Step") -> str:
    # A replay joins those that have all their parts.
    if step.event["type"] in CLOSING_TYPES:
        return f"no effect: some parts of {step.event['allocation']} are missing"
    if not step.effective:
        return "no effect: its epoch is void, or an earlier event had its fact"
    text = units.clipped(_effect(step), _LINE_WIDTH_MAX)
    alarms = [f"{each['kind']} of {each['subject']}" for each in step.findings]
    return f"{text}  ! {_some(alarms)}" if alarms else text


def step_time(step: "Step") -> str:
    """An event's own date and time in the shown zone, or nothing if it has none."""
    if "time" not in step.event:
        return ""
    time = from_iso(step.event["time"])
    return time_text(time, " ", "milliseconds" if time.microsecond else "seconds").rstrip("Z")


def _effect(step: "Step") -> str:
    def rows(view: str, change: str) -> list[Row]:
        return [each.row for each in step.changes if (each.view, each.change) == (view, change)]

    event = step.event
    if event["type"] in KV_DELTAS:
        added, removed = rows("kv_blocks", "added"), rows("kv_blocks", "removed")
        return _kv_effect(event, added, removed)
    if added := rows("allocations", "added"):
        before = rows("allocations", "removed")
        return f"{_owner(added[0])} holds {_claims(added)}" + (
            f", in place of {_claims(before)}" if before else ""
        )
    if freed := rows("allocations", "removed"):
        return _named(f"{_owner(freed[0])} frees {_claims(freed)}", event.get("reason"))
    if waiting := rows("queue", "added"):
        wanted = event.get("claims")
        return f"{_owner(waiting[0])} waits" + (f" for {_claims(wanted)}" if wanted else "")
    if left := rows("queue", "removed"):
        return _named(f"{_owner(left[0])} leaves the queue", event.get("reason"))
    for view in ("faults", "links", "resources"):
        for change, sign in (("added", "+"), ("removed", "-")):
            if found := rows(view, change):
                return f"{sign} {describe_row(view, found[0])}"
    if event["type"] == "note":
        return str(event["message"])
    fields = {name: value for name, value in event.items() if name not in ENVELOPE_FIELDS}
    return " ".join(
        f"{name}={f'[{len(value)}]' if isinstance(value, list) else value}"
        for name, value in fields.items()
    )


def _kv_effect(event: Row, added: list[Row], removed: list[Row]) -> str:
    def keys(rows: list[Row]) -> set[tuple[str, str, int]]:
        return {(row["tier"], row["kv_group"], row["block"]) for row in rows}

    now, before = keys(added), keys(removed)
    counts = {"gains": now - before, "loses": before - now, "updates": now & before}
    done = [f"{verb} {count(len(blocks), 'block')}" for verb, blocks in counts.items() if blocks]
    return _named(f"{event['holder']} {' and '.join(done) or 'is unchanged'}", event.get("tier"))


def _owner(row: Row) -> str:
    job = row["job"] if row["job"] != row["allocation"] else None
    return _named(row["allocation"], job, row["tenant"])


def _claims(claims: list[Row]) -> str:
    places = list(dict.fromkeys(claim["resource"] for claim in claims if claim.get("resource")))
    return " on ".join(filter(None, (_amounts(claims), _some(places)))) or "nothing"


def _amounts(rows: list[Row]) -> str:
    def total(quantity: str) -> int:
        return sum(row.get(quantity) or 0 for row in rows)

    amounts = (
        total("gpu_milli") and f"{units.gpus(total('gpu_milli'))} GPU",
        total("cpu_milli") and f"{units.gpus(total('cpu_milli'))} CPU",
        total("bytes") and units.size(total("bytes")),
        total("bandwidth_mbps") and f"{total('bandwidth_mbps'):,} Mb/s",
    )
    return ", ".join(amount for amount in amounts if amount)


def _named(name: str, *details: object) -> str:
    given = ", ".join(str(detail) for detail in details if detail)
    return f"{name} ({given})" if given else name


def _some(names: Iterable[str]) -> str:
    return some(names, _NAMES_SHOWN)
