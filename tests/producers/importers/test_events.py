"""JSON lines of events, which `import` places at their times."""

import json

import pytest

JOB = (
    "JobID|State|Start|End|NodeList|AllocTRES\n"
    "7|FAILED|2026-03-09T01:00:00|2026-03-09T03:00:00|n1|gres/gpu=8\n"
)
SAVE = {"type": "job.saved", "job": "7", "save": "step-9", "step": 9, "rank": 0, "ranks": 1}
NOTE = {"type": "note", "message": "cable swapped"}
ORDER = (
    "SELECT list(type ORDER BY clock) FROM events "
    "WHERE type IN ('allocation.granted', 'job.saved', 'allocation.released')"
)


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def test_import_places_a_save_at_its_time_and_append_at_the_end(home):
    save = SAVE | {"time": "2026-03-09T02:00:00Z"}
    home.load(home.file(JOB))
    home.load(home.file(lines(save)))
    home.append(save)

    assert home.value(ORDER) == [
        "allocation.granted",
        "job.saved",
        "allocation.released",
        "job.saved",
    ]


def test_an_event_is_added_once_however_it_is_spelled(home):
    first = NOTE | {"time": "2026-03-09T02:00:00Z"}
    respelled = {"time": "2026-03-09T03:00:00+01:00"} | NOTE
    later = NOTE | {"time": "2026-03-09T02:00:01Z"}
    files = [[first], [first], [respelled, later], [first, first]]

    assert [home.load(home.file(lines(*events)))["added"] for events in files] == [1, 0, 1, 1]


def test_a_zone_is_for_times_that_have_none(home):
    times = ("2026-03-09 12:00", "2026-03-09T12:00:00Z")
    home.load(home.file(lines(*(NOTE | {"time": time} for time in times))), "--tz", "Asia/Tokyo")

    hours = "SELECT list(hour(time) ORDER BY clock) FROM events WHERE type = 'note'"
    assert home.value(hours) == [3, 12]


def test_a_stamp_is_kept_and_an_event_comes_after_what_it_cites(home):
    stamped = NOTE | {"source": "ops", "seq": 1, "clock": 10**9}
    path = home.file(lines(NOTE | {"time": 5, "causes": ["ops/1#1"]}, stamped))

    assert [home.load(path)["added"] for _ in range(2)] == [2, 0]
    notes = "SELECT source, clock, inferred FROM events WHERE type = 'note' ORDER BY clock"
    assert home.rows(notes) == [("ops", 10**9, False), ("events", 10**9 + 1, True)]


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (NOTE, "--observed-at"),
        (NOTE | {"time": "last night"}, "time"),
        (NOTE | {"time": 17730216000}, "unit"),
        (NOTE | {"time": 5, "mesage": ""}, "mesage"),
        (NOTE | {"time": 5, "seq": 1}, "source"),
        ({"type": "job.save", "time": 5}, "job.saved"),
        ({"type": "round.announced", "round": 1, "time": 5}, "round.announced"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(home, event, words):
    message = home.refusal(home.file(lines(NOTE | {"time": 1}, event)))

    assert "line 2" in message and words in message
    assert not home.home.exists()


def test_an_event_that_quotes_a_kernel_line_is_no_kernel_log(home):
    quote = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    home.load(home.file(lines(NOTE | {"message": quote})), "--observed-at", "5")

    assert home.rows("SELECT source FROM events WHERE type = 'note'") == [("events",)]
