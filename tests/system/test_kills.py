"""kill -9 at random moments, 200 times in all, and many processes on one home."""

import random
import signal
import time
from collections import Counter

import duckdb

import fabriclog
from support import victims
from support.cli import Cli
from support.histories import random_history
from support.importing import pods
from support.model import Model
from support.model_checks import append, assert_agrees
from support.model_state import id_of
from support.victims import Victim, logged_events

KILLED = -signal.SIGKILL
APPENDER_KILLS, IMPORTER_KILLS, PROJECTOR_KILLS = 100, 50, 50


def assert_sound(home):
    assert [check for check in Cli(home).json("verify") if not check["ok"]] == []


def test_a_killed_appender_loses_and_doubles_nothing_that_was_acknowledged(tmp_path):
    rng, home, acknowledged, lines = random.Random(), tmp_path / "home", [], 20
    for number in range(APPENDER_KILLS):
        if number % 2:
            victim = Victim(tmp_path, victims.produce, home, "producer")
        else:
            victim = Victim(tmp_path, victims.append, home, f"lines-{number}", lines)
        # Some die as they start: the first ones while they create the log.
        if number > 10 and rng.random() < 0.7:
            acknowledged += victim.next_word()
        status, told = victim.kill_after(rng.uniform(0, 0.04))
        assert status == KILLED
        acknowledged += [each for ids in told for each in ids]

    events = logged_events(home)
    copies = Counter(map(id_of, events))
    assert acknowledged
    assert {copies[each] for each in acknowledged} == set(copies.values()) == {1}
    appended = Counter(event["source"] for event in events if event["source"] != "producer")
    assert {count % lines for count in appended.values()} == {0}, "an append is all or nothing"
    assert Cli(home).rows("FROM gaps") == []
    assert_sound(home)


def test_a_killed_import_is_all_or_nothing_and_can_be_repeated(tmp_path):
    rng, home, path, size = random.Random(), tmp_path / "home", tmp_path / "pods.csv", 150
    kills = files = 0

    def grants():
        return [e["fact"] for e in logged_events(home) if e["type"] == "allocation.granted"]

    Cli(home).append({"type": "note", "message": "start"})
    while kills < IMPORTER_KILLS:
        path.write_text(pods(*((f"p{files}-{n}", n, n + 1, n + 9) for n in range(size))))
        victim = Victim(tmp_path, victims.import_file, home, path)
        # The append is a short part of an import, so some kills wait for it.
        if rng.random() < 0.3:
            assert victim.next_word() == "appending"
            status, _ = victim.kill_after(rng.uniform(0, 0.04))
        else:
            status, _ = victim.kill_after(rng.uniform(0, 0.3))
        kills += status == KILLED
        assert (status, len(grants()) - files * size) in ((KILLED, 0), (KILLED, size), (0, size))
        files = len(grants()) // size

    Cli(home).ok("import", path)
    assert Cli(home).json("import", path)["added"] == 0
    assert (
        len(grants())
        == len(set(grants()))
        == Cli(home).value("SELECT count(*) FROM allocation_history")
    )
    assert_sound(home)


def test_a_killed_projector_leaves_a_whole_generation_and_goes_on(tmp_path):
    rng, home = random.Random(), tmp_path / "home"
    events = random_history(f"kills {rng.random()}").delivered
    kills, appended, seconds = 0, 0, 0.5
    with fabriclog.open(home, create=True) as recorder:
        while kills < PROJECTOR_KILLS:
            append(recorder, events[appended : appended + 2])
            appended += 2
            began, rebuild = time.monotonic(), appended > len(events) or rng.random() < 0.15
            victim = Victim(tmp_path, victims.project, home, rebuild)
            # The commit comes last, so the kills close in on the end of a run.
            status, _ = victim.kill_after(seconds * rng.uniform(0.3, 1.1))
            assert status in (0, KILLED)
            kills += status == KILLED
            seconds = time.monotonic() - began if status == 0 else seconds * 1.03
            if (home / "state.duckdb").exists():
                with duckdb.connect(home / "state.duckdb", read_only=True) as analyst:
                    query = "SELECT count(*), count(DISTINCT id) FROM events"
                    [(count, distinct)] = analyst.sql(query).fetchall()
                    assert count == distinct <= appended
        append(recorder, events[appended:])
        assert Victim(tmp_path, victims.project, home).finish()[0] == 0
        assert_agrees(recorder, Model(events), "head")


def test_eight_writers_and_two_projectors_start_on_no_home_at_once(tmp_path):
    home, stop = tmp_path / "home", tmp_path / "stop"
    projectors = [Victim(tmp_path, victims.project, home, False, stop) for _ in range(2)]
    writers = [Victim(tmp_path, victims.produce, home, f"w{n % 6}", 60) for n in range(8)]
    statuses, told = zip(*(writer.finish() for writer in writers), strict=True)
    stop.touch()
    for projector in projectors:
        status, counts = projector.finish()
        assert (status, counts) == (0, sorted(counts))

    assert set(statuses) == {0}
    acknowledged = [each for flushes in told for ids in flushes for each in ids]
    own = "SELECT id FROM events WHERE type IN ('note', 'kv.written')"
    assert sorted(each for (each,) in Cli(home).rows(own)) == sorted(acknowledged)
    assert set(Counter(map(id_of, logged_events(home))).values()) == {1}
    assert Cli(home).json("state")["complete"]
    assert_sound(home)
