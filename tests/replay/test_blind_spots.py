"""The view `blind_spots`, and which answers a blind stretch casts doubt on."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

import fabriclog
from fabriclog.replay.cuts.blind_spots import blind_spot_doubts, blind_spot_notes
from fabriclog.schemas.times import to_micros
from support.cli import Cli
from support.reporting import OLD_DUCKDB

HEARTBEAT, CLOSED = {"type": "source.heartbeat"}, {"type": "source.closed"}


def day(time):
    return f"2026-03-09T{time}:00Z"


def blinded(stream="dcgm", since=None, **attrs):
    attrs |= {"since": day(since)} if since else {}
    fields = {"stream": stream, "topics": ["faults"], "message": "refused", "attrs": attrs}
    return {"type": "source.blinded", **fields}


def recovered(stream="dcgm", **fields):
    return {"type": "source.recovered", "stream": stream, **fields}


@pytest.fixture
def log(tmp_path):
    """Appends rows of an epoch, a time of day and an event. The nth row has the clock n."""
    home = Cli(tmp_path / "home")

    def log(*rows):
        events, seqs = [], {}
        for clock, (epoch, time, event) in enumerate(rows, 1):
            seqs[epoch] = seq = seqs.get(epoch, 0) + 1
            source, _, number = epoch.partition("/")
            stamp = {"source": source, "epoch": int(number or 1), "seq": seq, "clock": clock}
            events.append(event | stamp | {"time": day(time)})
        home.append(*events)
        return home

    return log


@pytest.fixture
def outage(log):
    return log(
        ("scraper", "01:00", HEARTBEAT),
        ("scraper", "02:00", HEARTBEAT),
        ("scraper", "02:30", blinded(since="02:10")),
        ("scraper", "02:45", HEARTBEAT),
        ("scraper", "03:00", recovered(caught_up=False)),
        ("scraper", "04:00", HEARTBEAT),
    )


def is_complete(home, at="head"):
    return home.json("state", "--at", at)["complete"]


def test_only_cuts_from_the_last_good_read_to_the_recovery_are_incomplete(outage):
    answers = [is_complete(outage, f"clock:{clock}") for clock in range(7)]

    assert answers == [True, True, False, False, False, True, True]
    assert outage.json("state", "--at", "time:02:50")["coverage"]["notes"] == [
        "incomplete: scraper could not see dcgm from 2026-03-09 02:10:00Z to "
        "2026-03-09 03:00:00Z: refused",
        "nothing is known to be missing from topology, allocations, kv, jobs, metrics, control",
    ]


def test_a_time_tells_apart_the_moments_that_share_a_cut(outage):
    with fabriclog.open(outage.home) as recorder, recorder.at("clock:2") as state:
        before, inside = (datetime(2026, 3, 9, 2, minute) for minute in (5, 15))

        assert blind_spot_doubts(state.head, state.snapshot, before) == []
        assert blind_spot_doubts(state.head, state.snapshot, inside)[0].topics == ("faults",)


def test_a_window_is_told_of_the_stretches_that_it_touches(outage):
    with fabriclog.open(outage.home) as recorder, recorder.at() as state:

        def notes(starts, ends, *topics):
            return blind_spot_notes(
                state.head, to_micros(day(starts)), to_micros(day(ends)), *topics
            )

        assert len(notes("01:00", "04:00")) == len(notes("02:20", "02:21")) == 1
        assert notes("01:00", "02:05") == notes("03:00", "04:00") == []
        assert notes("01:00", "04:00", ["kv"]) == []
        assert blind_spot_notes(state.head, None, None) == notes("01:00", "04:00")


def test_the_view_joins_runs_and_keeps_streams_and_sources_apart(log):
    home = log(
        ("a/2", "01:00", blinded(since="00:50")),
        ("b", "01:01", recovered()),
        ("a/2", "01:02", recovered("other")),
        ("a/3", "01:10", blinded(since="00:50") | {"topics": ["kv"], "message": "worse"}),
        ("a/4", "01:20", recovered(caught_up=True)),
        ("a/4", "01:30", blinded()),
    )
    query = "SELECT topics, message, caught_up, from_event, to_event, minute(from_time)"

    assert home.rows(f"{query} FROM blind_spots ORDER BY from_clock") == [
        (["faults", "kv"], "worse", True, "a/2#1", "a/4#1", 50),
        (["faults"], "refused", None, "a/4#2", None, 30),
    ]
    assert home.rows("SELECT to_event FROM blind_spots", "clock:4") == [(None,)]


def test_a_void_takes_a_stretch_back(log):
    home = log(("a/2", "01:00", blinded()))
    assert not is_complete(home)

    home.ok("void", "a/2")

    assert is_complete(home)


def test_a_stretch_lapses_an_hour_after_its_collector_stopped(log):
    home = log(
        ("a", "01:00", blinded()),
        ("a", "01:05", CLOSED),
        ("b", "02:00", HEARTBEAT),
        ("b", "02:10", HEARTBEAT),
    )

    assert not is_complete(home, "clock:3")
    assert is_complete(home)


def test_another_sources_wrong_clock_does_not_end_a_running_collectors_stretch(log):
    home = log(
        ("a", "01:00", blinded()),
        ("ahead", "09:00", HEARTBEAT),
        ("ahead", "09:30", HEARTBEAT),
        ("ahead", "10:01", HEARTBEAT),
    )

    assert not is_complete(home, "clock:3")
    assert is_complete(home)


def test_the_advice_of_a_refused_checkpoint_works_during_a_stretch(log):
    home = log(("a", "01:00", blinded()))
    assert "--at stable" in home.run("checkpoint", "create", "now").stderr

    home.ok("checkpoint", "create", "now", "--at", "stable")

    notes = home.json("state", "--at", "checkpoint:now")["coverage"]["notes"]
    assert notes[0].startswith("a could not see dcgm since")


def test_many_stretches_take_few_lines_and_all_their_topics_count(log):
    rows = [("a", "01:00", blinded(f"n{number}")) for number in range(9)]
    home = log(*rows, ("a", "01:01", blinded("n9") | {"topics": ["kv"]}))

    coverage = home.json("state")["coverage"]

    assert not coverage["topics"]["kv"]
    assert coverage["notes"][3] == (
        "incomplete: 7 more blind spots, of n3, n4, n5 and 4 more: see the `blind_spots` view"
    )


def test_a_stretch_that_names_no_topic_or_time_casts_doubt_on_all(tmp_path):
    home = Cli(tmp_path / "home")
    home.append({"type": "source.blinded", "stream": "s", "source": "a", "seq": 1, "clock": 7})

    coverage = home.json("state")["coverage"]

    assert not any(coverage["topics"].values())
    assert "since clock:7" in coverage["notes"][0]


def test_a_log_with_no_stretch_costs_one_query(log):
    home = log(("a", "01:00", recovered()))
    with fabriclog.open(home.home) as recorder, recorder.at() as state:
        before = set(state.head._views.made)

        assert blind_spot_doubts(state.head, state.snapshot) == []
        assert state.head._views.made - before <= {"store.control_at_head"}


@pytest.mark.skipif(not OLD_DUCKDB.exists(), reason="needs `make test`'s old DuckDB")
def test_the_oldest_duckdb_gives_the_same_rows(outage):
    query = "SELECT topics, caught_up, from_time::TEXT, to_event FROM blind_spots"
    outage.ok("project")
    script = (
        f"import sys, json; sys.path.insert(0, {str(OLD_DUCKDB)!r}); import duckdb\n"
        f"home = duckdb.connect({str(outage.home / 'state.duckdb')!r}, read_only=True)\n"
        f"print(json.dumps(home.sql({query!r}).fetchall()))"
    )

    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert json.loads(printed.stdout or "null") == [
        [["faults"], False, "2026-03-09 02:10:00", "scraper/1#5"]
    ], printed.stderr
