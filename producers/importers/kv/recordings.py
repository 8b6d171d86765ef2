"""Recorded KV event frames: a JSON object a line, with each message's `frames_hex`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.kv.frames import (
    CLEARED,
    END_OF_REPLAY,
    EVICTED,
    WRITTEN,
    Batch,
    Change,
    Unreadable,
    holder_of,
    read_batch,
    split_frames,
)
from fabriclog.producers.importers.kv.lost_batches import gap
from fabriclog.producers.importers.kv.tiers import REPEATS, Tiers
from fabriclog.producers.importers.options import HOLDER
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_rows

NAME = "kv-events"
DEFAULT_ENGINE = "engine"


class Recorded(NamedTuple):
    """One message of a recording.

    `batch` is None for one that the log already has.
    """

    time: int
    seq: int
    rank: int
    batch: Batch | None = None
    where: str = ""


def parse(file: Input) -> Iterator[Recorded]:
    latest: dict[int, Recorded] = {}
    for row in json_rows(file):
        try:
            seq, payload = split_frames(_frames(row))
            if seq == END_OF_REPLAY:
                file.leave_unused("marks at the end of a replay")
                continue
            batch = read_batch(payload)
            if batch.time is None:
                raise Unreadable("a batch's time is not between 1970 and 2112")
        except Unreadable as error:
            file.pass_over(row.line, str(error))
            continue
        if batch.unknown:
            file.pass_over(row.line, "events of an unknown type were left out")
        recorded = Recorded(batch.time, seq, batch.rank, batch, row.where)
        if not (row.has("socket") and row.text("socket").lower() == "dealer"):
            # The sequence gives the order, also where the engine's clock was set back.
            if (last := latest.get(batch.rank)) and seq > last.seq:
                recorded = recorded._replace(time=max(batch.time, last.time))
            latest[batch.rank] = recorded
        yield recorded


def _frames(row: Row) -> list[bytes]:
    given = row.value("frames_hex")
    try:
        return [bytes.fromhex(frame) for frame in given]
    except (ValueError, TypeError):
        # The value is not shown, as it holds token ids.
        raise row.error("frames_hex", "must be a list of strings of hexadecimal digits") from None


def relate(files: list[ParsedFile[Recorded]], context: ImportContext) -> Iterator[Draft]:
    engine = context.options.holder or DEFAULT_ENGINE
    if len(files) > 1 and context.options.holder is None:
        context.warnings.append(
            f"frames do not name their engine, so all {len(files)} files count as {engine!r}; "
            "import each engine's files with a --holder of its own"
        )
    yield from drafts_of(engine, [one for file in files for one in file.records], context)


def drafts_of(
    engine: str, given: list[Recorded], context: ImportContext, tiers: Iterable[str] = ()
) -> Iterator[Draft]:
    """The events of one engine's batches. `tiers` are those that it is known to have used."""
    batches = given + _known(engine, context)
    earlier = context.history.events(WRITTEN, f"{natural_key(NAME, engine)}/", ("tier",))
    first = min((one.time for one in given), default=0)
    seen = {*tiers, *(event["tier"] or "" for event in earlier if event["time"] < first)}
    batches.sort(key=lambda one: (one.rank, one.time, one.seq))
    for rank, of_rank in groupby(batches, lambda one: one.rank):
        yield from _follow(engine, rank, _once_each(list(of_rank), context), Tiers(seen), context)


def _known(engine: str, context: ImportContext) -> list[Recorded]:
    """What earlier imports had, so that a later file continues them or shows a restart."""
    known = set()
    for type_name in (WRITTEN, EVICTED, CLEARED):
        for event in context.history.events(type_name, f"{natural_key(NAME, engine)}/", ()):
            *_, rank, seq, _ = event["fact"].split("/")
            known.add(Recorded(event["time"], int(seq), int(rank)))
    return list(known)


def _once_each(batches: list[Recorded], context: ImportContext) -> Iterator[Recorded]:
    """The batches, less the replayed copies of those whose time was raised.

    A replayed batch has the time that it was sent with, which `parse` may have raised.
    """
    raised = {
        (one.seq, one.batch.time) for one in batches if one.batch and one.batch.time != one.time
    }
    for one in batches:
        if one.batch and (one.seq, one.time) in raised:
            context.already_had += len(one.batch.changes)
        else:
            yield one


def _follow(
    engine: str, rank: int, batches: Iterator[Recorded], tiers: Tiers, context: ImportContext
) -> Iterator[Draft]:
    holder = holder_of(engine, rank)
    last = Recorded(-1, -1, rank)
    for one in batches:
        key = f"{natural_key(NAME, engine)}/{rank}/{one.seq}"
        is_news = one.batch is not None or last.batch is not None
        has_restarted = one.seq <= last.seq and one.time > last.time
        if has_restarted and is_news:
            for number, clear in enumerate(tiers.restart()):
                fact = f"{key}/restart-{one.time}" + f"+{clear.tier}" * bool(number)
                yield draft(one.where, CLEARED, one.time, fact, holder=holder, tier=clear.tier)
        start = one.batch.first_seq if one.batch else 1
        first_lost = start if has_restarted or last.seq < 0 else last.seq + 1
        if one.seq > first_lost and is_news:
            yield from gap(NAME, holder, first_lost, one.seq, one.time, context)
        if one.batch is not None:
            are_hits = getattr(context.options, "repeats", None) == "hits"
            yield from _drafts(holder, key, one, one.batch, tiers, are_hits=are_hits)
        last = one


def _drafts(
    holder: str, key: str, recorded: Recorded, batch: Batch, tiers: Tiers, *, are_hits: bool
) -> Iterator[Draft]:
    last = None
    for index, change in tiers.changes(batch.changes):
        told = _fields(batch.changes[index]).values()
        fact = f"{key}/{fingerprint(batch.time, index, change.type, *told)}"
        # A reset can be a clear for each of several tiers.
        fact, last = fact + f"+{change.tier}" * (index == last), index
        fields = {name: value for name, value in _fields(change).items() if value is not None}
        if are_hits and change.type == WRITTEN:
            fields["version"] = 0
        yield draft(recorded.where, change.type, recorded.time, fact, holder=holder, **fields)


def _fields(change: Change) -> dict[str, Any]:
    return {
        "blocks": change.blocks,
        "parent_block": change.parent,
        "tier": change.tier,
        "group": change.group,
    }


FORMAT = Format(
    NAME,
    lambda head: has_json_keys(head, ("frames_hex",)),
    parse,
    relate,
    keeps_order=True,
    options=(HOLDER, REPEATS),
)
