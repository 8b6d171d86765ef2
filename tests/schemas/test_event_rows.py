"""The compiled check and the encoder of single rows, against the plain check and the batch encoder."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest

from fabriclog import InvalidEvent
from fabriclog.producers.clock.stamper import OWN_FIELDS, Stamper
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.event_rows import check_row, rows_to_table
from fabriclog.schemas.model import EVENT_TYPES, RULES
from fabriclog.schemas.tables import to_table
from fabriclog.schemas.validation import check_event
from support.events import EVERY_TYPE
from support.histories import seeds

ODD_VALUES = [
    *(None, True, 0, -1, 2**31, 2**53, 2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1),
    *(1.0, 0.5, float("nan"), float("inf"), np.int64(3), "", " ", "7", "x" * 300, "é" * 5000),
    *("\0", "\ud800", b"x", "fatal", "s/1#1", "2026-03-12T03:14:00Z", datetime.now(UTC)),
    *([], ["a", "a"], ["b", "a"], [""], [None], [True], [1, 2**63], [-(2**63)], ("a",), {"a"}),
    *({}, {"a": "b"}, {"a": 1}, {"a": None}, {"\ud800": ""}, {1: "a"}, ["s/1#2", "s/1#1"]),
    *([{}], [{"resource": "g"}], [{"resource": "g", "bytes": -1}], [{"from_seq": 2, "to_seq": 1}]),
]
UNSTAMPED = [{k: v for k, v in each.items() if k not in OWN_FIELDS} for each in EVERY_TYPE]


def records_both_ways(given):
    """What the compiled path writes, a few rows or many at a time, and what the plain one does."""
    row, topic = check_row(given), EVENT_TYPES[given["type"]].topic
    try:
        plain = Stamper("s", 1).stamp(check_event(given), topic)
    except InvalidEvent as error:
        pytest.fail(f"only the compiled check accepts {given}: {error}")
    Stamper("s", 1).stamp_row(row)
    codec = Codec()
    compiled = [codec.encode_rows(topic, [row]), codec.encode(topic, rows_to_table(topic, [row]))]
    return compiled, [codec.encode(topic, to_table(topic, [plain]))] * 2


def test_ordinary_events_take_the_compiled_path_and_give_the_same_bytes():
    taken = [each for each in UNSTAMPED if check_row(each) is not None]
    assert {each["type"] for each in UNSTAMPED if each not in taken} <= {"kv.written"}
    for given in taken:
        compiled, plain = records_both_ways(given)
        assert compiled == plain, given


@pytest.mark.parametrize("seed", seeds(1))
def test_whatever_it_accepts_the_plain_check_reads_the_same(seed):
    rng, accepted = random.Random(seed), 0
    for event in UNSTAMPED:
        fields = [*EVENT_TYPES[event["type"]].fields, "time", "attrs", "causes", "fact", "inferred"]
        for name in (*fields, rng.choice(sorted(RULES.keys() - {"type"}))):
            for value in ODD_VALUES:
                if check_row(given := event | {name: value}) is not None and rng.random() < 0.3:
                    compiled, plain = records_both_ways(given)
                    assert compiled == plain, given
                    accepted += 1
    assert accepted > 300


def test_a_row_does_not_share_what_its_caller_may_change():
    blocks, attrs = [1, 2], {"a": "b"}
    row = check_row({"type": "kv.written", "holder": "h", "blocks": blocks, "attrs": attrs})
    blocks.clear()
    attrs.clear()
    assert (row.blocks, row.attrs) == ([1, 2], {"a": "b"})
