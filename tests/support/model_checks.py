"""Feeds a recorder, and compares its answers with the model's."""

from collections import Counter

from fabriclog.log.protocol import to_batches
from fabriclog.schemas.tables import to_json_events, to_tables
from fabriclog.schemas.validation import check_event
from support.model_state import id_of


def append(recorder, events):
    tables = to_tables(map(check_event, events))
    codec = recorder.log.codec
    recorder.log.append(
        [batch for topic, table in tables.items() for batch in to_batches(codec, topic, table)]
    )


def append_in_increments(recorder, increments):
    for increment in increments:
        append(recorder, increment)
        recorder.project()


def appended_since(recorder, offsets):
    """What the recorder wrote by itself, such as a checkpoint's records."""
    log = recorder.log
    return [
        event
        for records in log.read(offsets, log.end())
        for event in to_json_events(log.codec.decode(records.topic, records.values).table)
    ]


def random_positions(rng, model):
    events = list(model.events.values())
    by_clock = [f"clock:{rng.choice(events)['clock']}", id_of(rng.choice(events))]
    return ["stable", rng.choice(by_clock), f"past:{id_of(rng.choice(events))}"]


def assert_agrees(recorder, model, position, cut=None):
    expected = model.at(cut or model.cut(position))
    with recorder.at(position) as state:
        problems = [
            problem
            for view, rows in expected.views.items()
            for problem in _differences(state, view, rows)
        ]
        problems += [
            f"{name}: the engine has {getattr(state, name)}, the model {getattr(expected, name)}"
            for name in ("events", "complete", "digest")
            if getattr(state, name) != getattr(expected, name)
        ]
    assert not problems, "\n".join([f"at {position}", *problems])


def _differences(state, view, rows):
    columns = ", ".join(f'"{name}"' for name in rows[0]) if rows else "*"
    found = _count(state.sql(f"SELECT {columns} FROM {view}").to_pylist())
    wanted = _count(rows)
    for side, extra in (("engine", found - wanted), ("model", wanted - found)):
        for row in sorted(extra.elements())[:5]:
            yield f"{view}: only the {side} has {row}"


def _count(rows):
    return Counter(repr(dict(sorted(row.items()))) for row in rows)
