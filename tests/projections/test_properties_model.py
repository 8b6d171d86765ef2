"""The oracle and the histories themselves: agreement means little if they are wrong or tame."""

import random
from collections import Counter

from fabriclog.schemas.model import EVENT_TYPES
from fabriclog.schemas.validation import check_event
from support.histories import random_history
from support.model import Model
from support.model_forms import canonical
from support.model_state import id_of


def event(source, seq, clock, type_name="note", **fields):
    stamp = {"source": source, "epoch": 1, "seq": seq, "clock": clock}
    return stamp | {"type": type_name} | fields


def void(source, clock, target):
    return event(source, 1, clock, "source.voided", voided_source=target, voided_epoch=1)


def test_histories_are_well_formed_and_hold_every_type_and_trouble():
    types, findings, troubles = set(), set(), Counter()
    for seed in range(20):
        delivered = random_history(seed).delivered
        types |= {check_event(event)["type"] for event in delivered}
        model = Model(delivered)
        head = model.at(model.cut("head"))
        findings |= {finding["kind"] for finding in head.views["findings"]}
        troubles.update(
            complete=head.complete,
            gaps=len(head.views["gaps"]),
            voided=len(model.voided),
            shadowed=sum(not (row["effective"] or row["voided"]) for row in head.views["events"]),
            held_back=len(model.cut("stable").keys) < head.events,
        )

    # Checkpoint records come from the recorder, in the checkpoint property.
    # The others change no state, and have tests of their own for what they do to coverage.
    others = {"checkpoint.marked", "gap.accepted", "source.blinded", "source.recovered"}
    others |= {"kv.transferred"}
    assert types == EVENT_TYPES.keys() - others
    assert findings == {
        *("overcommit", "unmatched_release", "unmatched_clear", "unmatched_evict"),
        *("conflicting_duplicate", "clock_violation"),
    }
    assert all(troubles.values()), troubles


def test_the_canonical_form_leaves_out_defaults_and_escapes_little():
    written = event("s", 1, 2, "kv.written", holder='"é"\n', blocks=[-1, 0], tier="", bytes=0)
    written |= {"time": "2026-03-12T03:14:00Z", "inferred": False, "causes": [], "version": None}

    assert canonical(written).decode() == (
        '{"blocks":["18446744073709551615","0"],"bytes":0,"clock":2,"epoch":1,'
        '"holder":"\\"é\\"\n","seq":1,"source":"s","type":"kv.written"}'
    )


def test_a_void_can_be_voided_and_the_latest_of_a_cycle_wins():
    assert Model([void("b", 5, "a"), void("c", 1, "b")]).voided == {("b", 1)}
    assert Model([void("a", 1, "b"), void("b", 2, "a")]).voided == {("a", 1)}
    assert Model([void("a", 1, "b"), void("b", 2, "c"), void("c", 3, "a")]).voided == {("a", 1)}
    assert Model([void("a", 1, "a")]).voided == {("a", 1)}


def test_a_recorded_drop_does_not_hold_back_the_stable_cut():
    first, third = event("s", 1, 1), event("s", 3, 3, "source.heartbeat")
    lost, dropped = (
        Model([first, third | {"dropped": ranges}])
        for ranges in ([], [{"from_seq": 2, "to_seq": 2}])
    )

    assert lost.cut("stable").keys == {("s", 1, 1)}
    assert dropped.cut("stable").keys == {("s", 1, 1), ("s", 1, 3)}
    assert not dropped.at(dropped.cut("stable")).complete


def test_the_models_order_is_sound_when_events_are_withheld():
    relations = set()
    for seed in range(20):
        history = random_history(seed, conflict=0, violation=0, loss=0.1)
        partial, whole = Model(history.delivered), Model(history.whole)
        rng = random.Random(seed)
        for _ in range(50):
            pair = [id_of(event) for event in rng.choices(history.delivered, k=2)]
            relation, _ = partial.order(*pair)
            assert relation in ("unknown", whole.order(*pair)[0]), (seed, pair)
            relations.add(relation)

    assert relations == {"before", "after", "same", "concurrent", "unknown"}
