"""Pruning frees the disk, and changes no answer from the horizon on."""

import random
import shutil
import subprocess
import sys
import tarfile

import pytest

import fabriclog
from fabriclog.events import Lost
from support.cli import Cli
from support.events import add, evict, note, rows, write
from support.histories import random_history, seeds
from support.importing import Home, requests
from support.model import Model
from support.model_checks import append_in_increments
from support.paths import TESTS
from support.pruning import (
    EVENTS,
    answers,
    bytes_in,
    coverage,
    failed_checks,
    logged_clocks,
    opened,
)
from support.release_code import Release

LATER = ("head", "stable", "clock:10", "clock:20", "past:w#7")


@pytest.fixture
def recorder(tmp_path):
    with opened(tmp_path / "home") as recorder:
        add(recorder, *EVENTS)
        yield recorder


def test_later_cuts_stay_as_they_were_also_from_the_base_and_the_log_alone(recorder):
    before, sources = answers(recorder, *LATER), rows(recorder, "FROM sources ORDER BY ALL")
    pruned = recorder.prune("kv", "metrics", before="clock:12")

    assert [(t.topic, t.events, t.horizon) for t in pruned.topics] == [
        ("kv", 3, 10),
        ("metrics", 1, 4),
    ]
    assert rows(recorder, "SELECT clock FROM kv_events ORDER BY 1") == [(20,), (21,)]
    assert logged_clocks(recorder.log) == [20, 21]
    assert rows(recorder, "SELECT block, copies FROM kv_blocks ORDER BY 1", "clock:10") == [
        (1, 2),
        (2, 1),
    ]
    assert answers(recorder, *LATER) == before
    recorder.project(rebuild=True)
    assert answers(recorder, *LATER) == before
    shutil.rmtree(recorder.home / "store")
    assert answers(recorder, *LATER) == before
    assert rows(recorder, "FROM sources ORDER BY ALL") == sources
    assert rows(recorder, "SELECT topic, clock, events FROM horizons ORDER BY 1") == [
        ("kv", 10, 3),
        ("metrics", 4, 1),
    ]
    assert failed_checks(recorder) == []


def test_an_earlier_cut_says_that_its_kv_is_gone_and_keeps_the_rest(recorder):
    recorder.prune("kv", before="clock:12")
    earlier = coverage(recorder, "clock:5")
    assert [topic for topic, is_whole in earlier.topics.items() if not is_whole] == ["kv"]
    assert "KV events up to there are gone" in earlier.notes[0]
    assert rows(recorder, "SELECT allocation FROM allocations", "clock:5") == [("a",)]
    assert coverage(recorder, "start").complete and coverage(recorder, "past:sched#1").complete
    assert rows(recorder, "FROM kv_blocks", "past:sched#1") == []
    with pytest.raises(fabriclog.InvalidInput, match="w#3 was pruned"):
        recorder.at("w#3")


@pytest.mark.parametrize(("prev", "is_whole"), [(1, True), (2, False), (None, False)])
def test_a_pruned_event_still_shows_whether_the_gap_before_it_is_of_its_topic(
    tmp_path, prev, is_whole
):
    with opened(tmp_path / "home") as recorder:
        add(recorder, write("w#1@1", 1, prev=0), write("w#3@3", 2, prev=prev))
        add(recorder, write("w#4@4", 3, prev=3), write("w#5@5", 4, prev=4))
        recorder.accept_gaps()
        before = answers(recorder)
        assert coverage(recorder).topics["kv"] is is_whole
        for clock in (3, 4):
            assert recorder.prune("kv", before=f"clock:{clock}").events
            assert answers(recorder) == before
        shutil.rmtree(recorder.home / "store")
        assert answers(recorder) == before


def test_order_survives_through_pruned_causes_or_is_unknown(recorder):
    recorder.prune("kv", before="clock:12")
    with recorder.at() as state:
        assert state.order("sched#1", "w#7").relation == "before"
        assert state.order("sched#1", "w#4").relation == "unknown"
    assert "pruned events had causes" in " ".join(coverage(recorder, "past:w#4").notes)


def test_checkpoints_before_the_horizon_are_named_first_and_later_ones_verify(recorder):
    cli = Cli(recorder.home)
    for name, position in (("none", "clock:2"), ("early", "clock:5"), ("late", "clock:20")):
        recorder.create_checkpoint(name, position)
    dry = cli.run("prune", "--topic", "kv", "--before", "checkpoint:late", "--dry-run")
    assert "no longer be verified: early\n" in dry.stderr
    assert dry.stdout.startswith("Would prune 4 events of kv")
    assert len(logged_clocks(recorder.log)) == 5 and not (recorder.home / "base").exists()

    assert cli.json("prune", "--topic", "kv", "--before", "checkpoint:late")["checkpoints"] == [
        "early"
    ]
    recorder.create_checkpoint("after")
    verdicts = {each["name"]: each["changed"] for each in cli.json("checkpoint", "verify")}
    assert verdicts == {"none": None, "early": "pruned", "late": None, "after": None}
    assert cli.run("checkpoint", "verify", "early").exit_code == 1
    assert cli.run("verify").exit_code == 0
    with pytest.raises(fabriclog.IncompleteCut, match="could never be verified"):
        recorder.create_checkpoint("old", "clock:5", allow_gaps=True)


def test_a_pruned_event_that_comes_again_counts_once(recorder):
    recorder.prune("kv", before="clock:12")
    before = answers(recorder)
    add(recorder, *EVENTS)
    assert answers(recorder) == before
    recorder.project(rebuild=True)
    assert answers(recorder) == before


def test_an_event_for_the_pruned_stretch_is_kept_has_no_effect_and_is_never_forgotten(recorder):
    recorder.prune("kv", before="clock:12")
    [(digest, *_)] = answers(recorder)
    add(recorder, write("away#1@7", 9), write("away#2@30", 8), evict("away#3@31", 8))

    assert rows(recorder, "SELECT effective FROM kv_events WHERE clock = 7") == [(False,)]
    for step in (recorder.project, lambda: recorder.prune("kv", before="head")):
        step()
        recorder.project(rebuild=True)
        assert answers(recorder)[0][0] == digest
        assert not coverage(recorder).topics["kv"] and coverage(recorder).topics["allocations"]
        assert "no effect was given to 1 KV event of away/1" in coverage(recorder).notes[0]


def test_a_void_cannot_reach_into_the_base_and_says_so(recorder, caplog):
    recorder.prune("kv", before="clock:12")
    undo = recorder.void("w/1").by
    assert "3 KV events of w/1 were pruned, and keep their effect" in caplog.text
    assert rows(recorder, "SELECT block, copies FROM kv_blocks ORDER BY 1") == [(1, 2), (2, 1)]
    assert "w/1 still have their effect" in coverage(recorder).notes[0]
    assert failed_checks(recorder) == []
    recorder.void(undo)
    assert coverage(recorder).complete


def test_a_pruned_event_keeps_shadowing_the_repeat_of_its_fact_and_its_rival(recorder):
    first, again = write("c#1@7", 9, fact="f"), write("c/2#1@30", 9, fact="f")
    add(recorder, first, again, write("w#3@40", 5))
    before = answers(recorder)
    recorder.prune("kv", before="clock:12")
    shutil.rmtree(recorder.home / "store")
    assert answers(recorder) == before


def test_it_stops_before_an_event_that_is_still_awaited(recorder):
    add(recorder, write("slow#1@4", 7), write("slow#3@9", 8))
    pruned = recorder.prune("kv", before="head")
    assert (pruned.topics[0].horizon, "slow/1#2" in pruned.held_back) == (4, True)
    add(recorder, write("slow#2@5", 6))
    assert coverage(recorder).complete and rows(recorder, "SELECT count(*) FROM kv_blocks") == [
        (5,)
    ]


def test_it_leaves_the_round_in_which_a_producer_may_still_write(tmp_path):
    with opened(tmp_path) as recorder, recorder.producer("fast") as fast:
        fast.kv_written("h", [1])
        fast.flush()
        recorder.prune("kv", before="head")
        fast.kv_written("h", [2])
        fast.flush()
        assert coverage(recorder).complete
        assert rows(recorder, "SELECT count(*) FROM kv_blocks") == [(2,)]


def test_the_archive_and_the_rest_make_the_whole_log_again(recorder, tmp_path):
    before = answers(recorder, "head", "clock:5")
    for clock in (4, 20):
        recorder.prune("kv", "metrics", before=f"clock:{clock}", archive=tmp_path / "archive")
    with recorder.at() as state:
        state.export("avro", tmp_path / "rest.avro")
    with opened(tmp_path / "other") as other:
        fabriclog.import_files(other, [tmp_path / "archive", tmp_path / "rest.avro"])
        assert answers(other, "head", "clock:5") == before

    again = fabriclog.import_files(recorder, tmp_path / "archive")
    assert (again.added, again.already_had) == (0, 5)
    assert "5 events were pruned from this home" in again.warnings[0]


def test_an_archive_that_cannot_be_written_prunes_nothing(recorder, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(fabriclog.InvalidInput, match="Nothing was pruned"):
        recorder.prune("kv", before="head", archive=tmp_path / "taken")
    assert len(rows(recorder, "FROM kv_events")) == len(logged_clocks(recorder.log)) == 5


def test_importing_a_pruned_trace_again_adds_nothing_and_says_why(tmp_path):
    home = Home(tmp_path)
    home.load(trace := home.file(requests((0, [1, 2]), (0, [3]), (5000, [1, 4]), (9000, [5]))))
    digest = home.state()["digest"]
    assert home.json("prune", "--topic", "kv", "--keep", "2s")["events"]
    again = home.load(trace)
    assert again["added"] == 0 and "KV events are left out" in " ".join(again["warnings"])
    assert (home.state()["digest"], home.state()["complete"]) == (digest, True)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--topic", "faults", "--before", "head"], "'faults' cannot be pruned"),
        (["--topic", "kv"], "one of --before POSITION and --keep"),
        (["--topic", "kv", "--before", "head", "--keep", "1d"], "one of --before"),
        (["--topic", "kv", "--keep", "7"], "'7'"),
        (["--topic", "kv", "--keep", "7d"], "this log has none"),
    ],
)
def test_a_wrong_call_is_refused(recorder, arguments, says):
    result = Cli(recorder.home).run("prune", *arguments)
    assert (result.exit_code, says in result.stderr) == (2, True), result.stderr
    assert len(logged_clocks(recorder.log)) == 5


def test_the_store_and_the_base_mend_each_other(recorder):
    recorder.prune("kv", before="clock:12")
    before = answers(recorder)
    [spans] = (recorder.home / "base").rglob("kv_base-*")
    spans.write_bytes(b"damaged")
    assert [check.check for check in failed_checks(recorder)] == ["base"]
    recorder.project(rebuild=True)
    for spans in (recorder.home / "store").rglob("kv_open-*"):
        spans.unlink()
    assert (answers(recorder), failed_checks(recorder)) == (before, [])

    for folder in ("store", "base"):
        shutil.rmtree(recorder.home / folder)
    with pytest.raises(fabriclog.LogDamaged, match="dropped records"):
        recorder.project()


def test_a_base_that_is_older_than_the_log_is_not_taken_for_whole(recorder, tmp_path):
    recorder.prune("kv", before="clock:4")
    shutil.copytree(recorder.home / "base", tmp_path / "backup")
    recorder.prune("kv", before="head")
    for folder in ("store", "base"):
        shutil.rmtree(recorder.home / folder)
    shutil.copytree(tmp_path / "backup", recorder.home / "base")
    with pytest.raises(fabriclog.LogDamaged, match="--skip-lost"):
        recorder.project()


@pytest.mark.parametrize("salvage", [False, True])
def test_a_copy_takes_the_base_along_each_time(recorder, tmp_path, salvage):
    copy = fabriclog.salvage_log if salvage else fabriclog.copy_log
    for clock in (4, 20):
        recorder.prune("kv", before=f"clock:{clock}")
        assert copy(recorder.home, tmp_path / "backup").lost == 0
        with fabriclog.open(tmp_path / "backup") as backup:
            assert (answers(backup), failed_checks(backup)) == (answers(recorder), [])


def test_a_subscriber_is_told_what_it_missed_and_one_that_kept_up_notices_nothing(recorder):
    def drain(start):
        with fabriclog.subscribe(recorder.home, start=start, follow=False) as subscription:
            return list(subscription), subscription.position

    _, position = drain("start")
    recorder.prune("kv", before="clock:12")
    add(recorder, note("n#1@50"))
    assert [item.id for item in drain(position)[0]] == ["n/1#1"]
    assert Lost("kv/0", 0, 2) in drain("start")[0]


KILLED_AT = """
import os, signal, sys
from importlib import import_module
import fabriclog
home, name = sys.argv[1:]
module = import_module("fabriclog.operations.prune")
step = getattr(module, name)
def step_and_die(*arguments):
    step(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(module, name, step_and_die)
fabriclog.open(home).prune("kv", before="clock:12", archive=home + "/../archive")
"""


@pytest.mark.parametrize("step", ["_archive", "write_base", "_prune_store", "remove_up_to"])
def test_a_kill_after_any_step_loses_nothing_and_a_repeat_finishes(recorder, tmp_path, step):
    before = answers(recorder, *LATER)
    assert subprocess.run([sys.executable, "-c", KILLED_AT, recorder.home, step]).returncode == -9
    assert answers(recorder, *LATER) == before
    recorder.prune("kv", before="clock:12", archive=tmp_path / "archive")
    assert (answers(recorder, *LATER), logged_clocks(recorder.log)) == (before, [20, 21])
    with opened(tmp_path / "other") as other:
        assert fabriclog.import_files(other, tmp_path / "archive").added == 3


@pytest.mark.parametrize("seed", seeds(3))
def test_any_history_gives_the_same_answers_pruned_and_rebuilt(tmp_path, seed):
    rng, delivered = random.Random(seed), []
    with opened(tmp_path) as recorder:
        for increment in random_history(f"pruned {seed}", loss=0).increments[:3]:
            append_in_increments(recorder, [increment])
            delivered += increment
            recorder.accept_gaps()
            before = answers(recorder)[0]
            clock = rng.choice(list(Model(delivered).events.values()))["clock"]
            recorder.prune("kv", "metrics", before=f"clock:{clock}")
            after = answers(recorder)[0]
            assert (after[0], after[1], after[3]) == (before[0], before[1], before[3])
        before = answers(recorder)
        assert failed_checks(recorder) == []
        shutil.rmtree(recorder.home / "store")
        assert answers(recorder) == before


def test_an_outage_frees_its_disk_and_gains_no_finding(tmp_path):
    with opened(tmp_path) as recorder:
        planted = fabriclog.simulate(recorder, "pdu", events=40_000).planted
        with recorder.at() as state:
            findings, clock = (
                state.findings(),
                state.sql("SELECT quantile_disc(clock, 0.9) FROM kv_events")[0][0],
            )
        recorder.close()
        sizes = [(tmp_path / "log.sqlite").stat().st_size, bytes_in(tmp_path / "store" / "data")]
        assert recorder.prune("kv", "metrics", before=f"clock:{clock}").bytes_freed > 0
        assert (tmp_path / "log.sqlite").stat().st_size < sizes[0] * 0.6
        assert bytes_in(tmp_path / "store" / "data") < sizes[1] * 0.6
        with recorder.at() as state:
            assert {(f.kind, f.subject) for f in state.findings()} <= {
                (f.kind, f.subject) for f in findings
            }
            assert state.why(planted.victim).causes[0].resource == planted.cause
            report = state.report("kv.hits", "capacity.gpu_hours")
            assert not report.complete and "were pruned" in report.notes["kv"][0]
            [fault] = state.snapshot.rows("SELECT arg_min(fault, from_clock) FROM fault_history")[0]
            assert not state.impact(fault).complete


def test_a_released_home_is_pruned_and_the_release_then_refuses_it(tmp_path):
    with tarfile.open(TESTS / "released" / "home-log1-store1.tar.gz") as packed:
        packed.extractall(tmp_path, filter="data")
    with fabriclog.open(tmp_path / "home") as recorder:
        before = answers(recorder)
        assert recorder.prune("kv", before="stable").events
        assert (answers(recorder), failed_checks(recorder)) == (before, [])
    Release(tmp_path / "release").run(
        """
        try:
            fabriclog.open(args[0]).at()
        except fabriclog.FabriclogError as error:
            assert "upgrade fabriclog" in str(error), error
        else:
            raise SystemExit("it read a pruned log")
        """,
        tmp_path / "home",
    )
