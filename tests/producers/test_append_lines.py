import json

import pytest

from fabriclog.producers.append.append_lines import Appended, append_lines
from fabriclog.producers.append.json_lines import LINE_LENGTH_MAX, parse_line
from fabriclog.schemas.errors import InvalidEvent, LogUnavailable
from fabriclog.schemas.model import FIRST_LIVE_CLOCK
from support.producing import (
    Cable,
    all_events,
    append_events,
    assert_sound,
    id_of,
    messages,
    new_log,
    of_type,
    user_events,
)

NOTE = {"type": "note", "message": "m"}
STAMPED = {"source": "sched", "seq": 7, "clock": 41, **NOTE}
HIGH = FIRST_LIVE_CLOCK + 9_000_000_000


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path)


def test_stamped_lines_are_kept_as_they_are_with_nothing_added(log):
    second = {**STAMPED, "epoch": 0, "clock": 42, "prev": 3, "causes": ["gone/1#1"]}
    assert append_events(log, STAMPED, second) == Appended(kept=2, stamped=0)
    assert all_events(log) == [{**STAMPED, "epoch": 1}, second]


def test_what_one_log_holds_can_be_appended_to_another(log, tmp_path):
    append_events(log, NOTE, {"type": "kv.written", "holder": "h", "blocks": [-1]})
    copy = new_log(tmp_path / "copy")
    append_events(copy, *all_events(log))
    assert all_events(copy) == all_events(log)


def test_other_lines_are_stamped_in_file_order_with_an_epoch_for_each_source(log):
    sources = ["z", None, "a", "z", None]
    lines = [{**NOTE, "message": str(n), "source": source} for n, source in enumerate(sources)]
    lines[2]["time"] = "2026-03-12T03:14:00+01:00"
    appended = append_events(log, *lines, source="shell", wall_clock=lambda: 60)
    events = user_events(log)
    assert [event["message"] for event in events] == list("01234")
    assert [event["source"] for event in events] == ["z", "shell", "a", "z", "shell"]
    assert [e["time"] for e in events[1:3]] == ["1970-01-01T00:01:00Z", "2026-03-12T02:14:00Z"]
    assert (appended.events, appended.kept, appended.stamped) == (5, 0, 5)
    for returned, event in ((appended.first, events[0]), (appended.last, events[-1])):
        assert (returned, returned.clock) == (id_of(event), event["clock"])
    assert sorted(event["source"] for event in of_type(log, "source.closed")) == ["a", "shell", "z"]
    assert_sound(log)


def test_runs_sort_one_after_another(log):
    for number in range(20):
        append_events(log, *[{**NOTE, "message": str(number)}] * (20 - number))
    assert messages(log) == [str(number) for number in range(20) for _ in range(20 - number)]
    assert_sound(log)


def test_a_cause_later_in_the_file_is_exceeded(log):
    effect = append_events(log, {**NOTE, "causes": ["sched/1#7"]}, {**STAMPED, "clock": HIGH})
    assert effect.first.clock > HIGH


def test_causes_are_looked_up_and_kept_when_not_found(log):
    causes = ["known/1#4", "lost/1#1"]
    effect = append_events(
        log, {**NOTE, "causes": causes}, clock_of=lambda ids: {"known/1#4": HIGH} if ids else {}
    )
    assert effect.first.clock > HIGH
    assert user_events(log)[0]["causes"] == causes


def test_a_token_is_a_cause(log):
    assert append_events(log, {**NOTE, "causes": [f"fl1.a.1.a.{HIGH:x}"]}).first.clock > HIGH
    assert user_events(log)[0]["causes"] == ["a/1#10"]


def test_huge_clocks_are_not_adopted(log):
    huge = 2**62 - 1
    effect = {**NOTE, "causes": ["sched/1#7", "other/1#1", f"fl1.a.1.1.{huge:x}"]}
    appended = append_events(
        log, {**STAMPED, "clock": huge}, effect, clock_of=lambda ids: dict.fromkeys(ids, huge)
    )
    assert appended.first.clock == FIRST_LIVE_CLOCK + 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"type":"note"}', "field 'message': is required"),
        ('{"type":"note","message":"m","seq":1}', "'source': is required in a line that has seq"),
        ('{"type":"note","message":"m","source":"s","seq":1}', "'clock': is required"),
        ('{"type":"note","message":"m","source":"s","clock":1}', "'seq': is required"),
        ('{"type":"note","message":"m","source":"s","epoch":2}', "leave out epoch"),
        ('{"type":"note","message":"m","source":"s","seq":0,"clock":1}', "'seq': must be from 1"),
        ('{"type":"note","message":"a","message":"b"}', "'message': is given twice"),
        ('{"type":"note","message":"m","attrs":{"k":"a","k":"b"}}', "'k': is given twice"),
        ('{"type":"metric.sampled","resource":"r","name":"n","value":NaN}', "NaN is not JSON"),
        ('{"type":"metric.sampled","resource":"r","name":"n","value":1e999}', "'value'.*finite"),
        ('{"type":"note","message":"\\ud800"}', "'message'.*Unicode"),
        ('{"type":"note","message":"m","causes":["x"]}', r"'causes\[0\]'.*not an event id"),
        ('{"type":"round.announced","round":5}', "by the producer itself"),
        ("  {'type':'note'}", "not JSON: .* at column 4"),
        ('{"type":"note","message":"m"},', "more follows .* column 30"),
        ('{"type":"note","message":"cut of', "Unterminated string"),
        ('"note"', "not an object"),
        ('[{"type":"note","message":"m"}]', r"JSON array.*jq -c '\.\[\]'"),
        ("{", r"pretty-printed.*jq -c \."),
        pytest.param('{"attrs":' + "[" * 200_000, "nested too deeply", id="deep"),
        pytest.param('{"seq":' + "9" * 5000 + "}", "too many digits", id="long number"),
    ],
)
def test_a_bad_line_is_named_and_the_log_is_not_even_opened(tmp_path, line, message):
    lines = [json.dumps(NOTE), "", json.dumps(STAMPED), line, json.dumps(NOTE)]
    with pytest.raises(InvalidEvent, match=message) as raised:
        append_lines(lambda: new_log(tmp_path / "home"), lines, name="events.jsonl")
    assert raised.value.where == "events.jsonl:4"
    assert not (tmp_path / "home").exists()


def test_blank_lines_are_skipped(log, tmp_path):
    assert append_lines(lambda: new_log(tmp_path / "home"), ["\n", " \r\n"], name="f").events == 0
    assert not (tmp_path / "home").exists()
    lines = ["\n", json.dumps(NOTE) + "\r\n", " " + json.dumps(NOTE)]
    assert append_lines(lambda: log, lines, name="f").events == 2


def test_a_long_file_goes_in_one_append_and_reports_progress(log):
    count, seen, cable = 35_000, [], Cable(log)
    lines = (
        f'{{"type":"kv.written","holder":"h","blocks":[{number}],"source":"s{number % 2}"}}'
        for number in range(count)
    )
    assert append_lines(cable, lines, name="f", progress=seen.append).stamped == count
    assert cable.appends == 1
    assert len(seen) > 1
    assert seen[-1] == count
    assert [int(event["blocks"][0]) for event in user_events(log)] == list(range(count))


def test_a_log_that_is_away_is_an_error(log):
    with pytest.raises(LogUnavailable):
        append_events(Cable(log, plugged=False), NOTE)


def test_a_line_longer_than_any_event_is_refused_before_it_is_parsed():
    with pytest.raises(InvalidEvent, match="line is longer"):
        parse_line("x" * (LINE_LENGTH_MAX + 1))
