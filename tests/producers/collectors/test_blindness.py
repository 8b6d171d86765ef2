"""Collectors record when they cannot see, and when they can again."""

import subprocess
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fabriclog import InvalidInput
from fabriclog.collecting import Kernel, Kubernetes, KvEvents, Prometheus, Slurm, collect
from fabriclog.extending import Unreachable, polling_collector
from fabriclog.producers.collectors import kubernetes
from fabriclog.producers.collectors.reasons import known_causes, public_url, without_secrets
from support.cli import COMMAND
from support.collecting import job
from support.engine import Engine, stored
from support.events import event, grant, note, release
from support.kernel_logs import journal, xid
from support.kube import listing, node, pod

OPEN = "SELECT stream FROM blind_spots WHERE to_event IS NULL ORDER BY 1"
SPOTS = "SELECT stream, caught_up FROM blind_spots ORDER BY 1, from_clock"
NOTICES = "SELECT count(*) FROM control_events WHERE type = 'source.blinded'"
HELD = "SELECT job FROM allocations ORDER BY 1"
LINK_UP = 'node_infiniband_state_id{device="mlx5_0",port="1"} 4\n'
SLURM_FAILS = "sys.exit('sacct: error: db:6819: Connection refused; StoragePass hunter2')"


def lacking(home, at="head"):
    """The topics on which an answer is incomplete, and its notes."""
    coverage = home.json("state", "--at", at)["coverage"]
    topics = sorted(topic for topic, is_whole in coverage["topics"].items() if not is_whole)
    assert coverage["complete"] == (not topics)
    return topics, "\n".join(coverage["notes"])


def scraping(exporter, path="", **options):
    return Prometheus([f"127.0.0.1:{exporter.server_port}{path}"], hosts=["n1"], **options)


def test_a_failing_sacct_is_one_stretch_and_its_jobs_are_read_back(either, program):
    program.slurm(job(1, "2026-03-09T01:00:00"))
    with either.running(Slurm(interval=0.1)):
        either.await_rows(HELD, [("1",)])
        program("sacct", SLURM_FAILS)
        either.await_rows(OPEN, [("sacct",), ("sacctmgr",)])
        topics, notes = lacking(either)
        time.sleep(1.1)
        end = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"
        time.sleep(1.1)
        meanwhile = f"time:{time.time()}"
        program.slurm(job(1, "2026-03-09T01:00:00", end))
        either.await_rows(SPOTS, [("sacct", True), ("sacctmgr", True)])

    assert topics == ["allocations", "faults"]
    assert "slurm could not see sacct since 20" in notes
    assert "sacct failed with status 1 (connection refused)" in notes
    assert either.value(NOTICES) == 2
    assert "hunter2" not in either.ok("sql", "FROM control_events", "--format", "json")
    assert either.rows(HELD, meanwhile) == []
    assert lacking(either, meanwhile)[0] == []
    assert "It has read that stretch back" in lacking(either, meanwhile)[1]
    assert lacking(either) == ([], "")


def test_a_failing_sacctmgr_casts_doubt_on_faults_alone(home, program):
    program.slurm(job(1, "2026-03-09T01:00:00"))
    program("sacctmgr", SLURM_FAILS)

    home.ok("collect", "slurm", "--since", "2026-03-01", "--once")

    assert lacking(home, "time:2026-03-09T02:00Z")[0] == ["faults"]
    assert lacking(home)[0] == []


def test_an_exporter_that_fails_leaves_its_stretch_incomplete_and_no_other(either, exporter):
    exporter.text = LINK_UP
    with either.running(scraping(exporter, "/metrics?token=hunter2", interval=0.1)):
        either.await_rows("SELECT count(*) > 0 FROM resources", [(True,)])
        exporter.text = ""
        either.await_rows("SELECT count(*) FROM blind_spots", [(1,)])
        meanwhile = f"time:{time.time()}"
        exporter.text = LINK_UP
        either.await_rows("SELECT caught_up FROM blind_spots", [(False,)])

    topics, notes = lacking(either, meanwhile)
    assert topics == ["faults", "metrics", "topology"]
    assert f"prometheus could not see http://127.0.0.1:{exporter.server_port}/metrics?[" in notes
    assert "status 503" in notes
    assert "hunter2" not in either.ok("sql", "FROM control_events", "--format", "json")
    assert lacking(either) == ([], "")
    assert lacking(either, "time:2026-01-01") == ([], "")


def test_an_exporter_that_stops_giving_series_is_not_seen(home, exporter):
    exporter.text = LINK_UP
    collect(scraping(exporter), home=home.home, once=True)
    exporter.text = "go_goroutines 7\n"

    collect(scraping(exporter), home=home.home, once=True)

    assert "it has no DCGM or InfiniBand series" in lacking(home)[1]


def test_runs_that_each_fail_once_make_one_stretch_which_the_next_good_one_ends(home, exporter):
    command = ("collect", "prometheus", f"127.0.0.1:{exporter.server_port}", "--once")
    exporter.text = LINK_UP
    home.ok(*command)
    exporter.text = ""
    assert [home.run(*command).exit_code for _ in range(2)] == [2, 2]
    assert "It stopped at 20" in lacking(home)[1]

    exporter.text = LINK_UP
    home.ok(*command)

    assert home.rows("SELECT caught_up FROM blind_spots") == [(False,)]
    assert lacking(home) == ([], "")


@pytest.mark.parametrize("state_dir", ["kept", "lost"])
def test_a_later_run_ends_the_stretch_of_one_that_was_killed(home, program, tmp_path, state_dir):
    program.slurm(job(1, "2026-03-09T01:00:00"))
    command = [*COMMAND, *home.where, "collect", "slurm", "--interval", "0.1"]
    with subprocess.Popen([*command, "--state-dir", tmp_path / "kept"]) as process:
        try:
            home.await_rows(HELD, [("1",)])
            program("sacct", SLURM_FAILS)
            home.await_rows(OPEN, [("sacct",), ("sacctmgr",)])
        finally:
            process.kill()
    assert "It was last heard from at 20" in lacking(home)[1]
    program.slurm(job(1, "2026-03-09T01:00:00"))

    home.ok("collect", "slurm", "--once", "--state-dir", tmp_path / state_dir)

    is_known = state_dir == "kept"
    assert home.rows(SPOTS) == [("sacct", is_known), ("sacctmgr", is_known)]
    assert lacking(home) == ([], "")


def test_a_mistyped_address_burdens_no_answer_once_its_collector_has_stopped(home, exporter):
    exporter.text = ""
    with suppress(Unreachable):
        collect(scraping(exporter), home=home.home, once=True)
    assert home.value(NOTICES) == 0

    with home.running(scraping(exporter, interval=0.1)):
        home.await_rows("SELECT to_event FROM blind_spots", [(None,)])
        assert lacking(home)[0] == ["faults", "metrics", "topology"]

    assert lacking(home) == ([], "")


def test_downtime_is_a_stretch_where_the_source_keeps_no_past(home, exporter, impatient):
    exporter.text = LINK_UP
    collect(scraping(exporter, interval=0.1), home=home.home, duration=0.3)
    time.sleep(1.5)
    meanwhile = f"time:{time.time()}"

    collect(scraping(exporter, interval=0.1), home=home.home, once=True)
    time.sleep(1.5)
    collect(scraping(exporter, interval=0.1), home=home.home, once=True)

    assert "the collector was not running" in lacking(home, meanwhile)[1]
    assert home.value(NOTICES) == 1


def test_a_poll_that_hangs_is_recorded_while_it_hangs_and_commits_nothing(home, impatient):
    is_stuck, may_go_on = threading.Event(), threading.Event()

    def poll(recording):
        recording.add({"type": "note", "message": "stuck" if is_stuck.is_set() else "fine"})
        if is_stuck.is_set():
            may_go_on.wait(120)

    with home.running(polling_collector("bmc", poll, interval=0.1, topics=["metrics"]).create()):
        try:
            home.await_rows("SELECT count(*) > 0 FROM events WHERE type = 'note'", [(True,)])
            is_stuck.set()
            home.await_rows(OPEN, [("bmc",)])
            assert lacking(home)[0] == ["metrics"]
            assert "no answer in 1.2 seconds" in lacking(home)[1]
            assert home.rows("FROM control_events WHERE message = 'stuck'") == []
        finally:
            may_go_on.set()
        home.await_rows(OPEN, [])


def test_a_sites_runs_with_other_arguments_do_not_end_each_others_stretch(home, tmp_path):
    def poll(recording, file):
        file.read_text()

    def run(name):
        poller = polling_collector("bmc", poll, catches_up=True).create(tmp_path / name)
        with suppress(Unreachable):
            collect(poller, home=home.home, once=True)

    (tmp_path / "a").touch()
    (tmp_path / "b").touch()
    run("a")
    (tmp_path / "a").unlink()
    run("a")
    run("b")
    assert len(lacking(home)[0]) == 7
    assert "No such file or directory" in lacking(home)[1]

    (tmp_path / "a").touch()
    run("a")

    assert home.rows("SELECT caught_up FROM blind_spots") == [(True,)]


def test_a_topic_that_does_not_exist_is_refused():
    with pytest.raises(InvalidInput, match=r"topology, allocations.*'fans'"):
        polling_collector("bmc", lambda recording: None, topics=["fans"])


def test_a_kind_that_kubectl_cannot_list_is_blind_and_one_that_never_existed_is_not(
    home, program, tmp_path
):
    program.kubectl(nodes=listing(node("n1", "True", 0)), pods=listing(pod("a")))
    with home.running(Kubernetes()):
        home.await_rows(HELD, [("a",)])
        (tmp_path / "pods").unlink()
        home.await_rows(OPEN, [("pods",)])
        assert lacking(home)[0] == ["allocations"]
        program.kubectl(pods=listing())
        home.await_rows(SPOTS, [("pods", False)])

    assert home.rows(HELD) == []


def test_a_kind_that_proves_not_to_exist_after_a_hang_is_not_waited_for(home, program, impatient):
    program.kubectl(nodes=listing(), pods=listing(pod("a")))
    answering = (program.folder / "bin/kubectl").read_text()
    program("kubectl", f"while not os.path.exists('go'): time.sleep(0.05)\nexec({answering!r})")
    with home.running(Kubernetes()):
        home.await_rows(f"SELECT count(*) FROM ({OPEN})", [(4,)])
        program.write("go", "")
        home.await_rows(OPEN, [])
        home.await_rows(HELD, [("a",)])


def test_a_watch_that_keeps_failing_between_good_lists_is_no_flood(home, program):
    program.kubectl(nodes=listing(), pods=listing(pod("a")))
    program("kubectl", "sys.exit(1) if '--watch' in args else print(open('pods').read())")

    home.ok("collect", "kubernetes", "--duration", 3)

    assert home.rows(HELD) == [("a",)]
    assert home.value(NOTICES) == 0


def test_an_api_server_in_trouble_is_asked_ever_less_often(monkeypatch):
    clock, asked = SimpleNamespace(now=0), []

    def refuse():
        asked.append(clock.now)
        raise Unreachable("too many requests")

    monkeypatch.setattr(kubernetes, "time", SimpleNamespace(monotonic=lambda: clock.now))
    watch = kubernetes._Watch(["kubectl"], "Pod", None, SimpleNamespace(warn=print), None)
    monkeypatch.setattr(watch, "_start", refuse)
    while clock.now < 100:
        watch.step()
        clock.now += 1

    assert asked == [0, 2, 6, 14, 30, 60, 90]


def test_a_journalctl_that_fails_is_blind_until_it_has_read_on(home, program):
    name = "the kernel log of n1"
    program("journalctl", f"'--follow' in args or print({journal(1, xid(79))!r})")
    with home.running(Kernel(host="n1")):
        home.await_rows("SELECT code FROM faults", [("79",)])
        program("journalctl", "sys.exit('Failed to open journal: Permission denied')")
        home.await_rows(OPEN, [(name,)])
        assert "(permission denied)" in lacking(home)[1]
        program("journalctl", f"'--follow' in args or print({journal(2, xid(48))!r})")
        home.await_rows(SPOTS, [(name, True)])


def test_kmsg_cannot_give_the_end_of_the_last_boot(home, tmp_path):
    (kmsg := tmp_path / "kmsg").write_text(f"4,1,1000,-;{xid(79)}\n")
    command = ("collect", "kernel", "--kmsg", kmsg, "--host", "n1", "--once", "--boot-time")
    home.ok(*command, 10**9)
    home.ok(*command, 10**9)
    assert home.rows(SPOTS) == []

    home.ok(*command, 10**9 + 3600)

    assert home.rows(SPOTS) == [("the kernel log of n1", False)]


def test_an_engine_that_is_gone_is_not_seen_until_it_is_back(home):
    with closing(Engine()) as engine:
        collector = KvEvents([engine.endpoint], replays=[engine.replay], holders=["e0"])
        with home.running(collector):
            engine.await_subscriber()
            engine.publish(stored(1, time=time.time()))
            home.await_rows("SELECT count(*) FROM kv_blocks", [(1,)])
            engine.close()
            home.await_rows(OPEN, [("the holder e0",)])
            assert lacking(home)[0] == ["kv"]
            with closing(Engine(engine.ports)):
                home.await_rows(SPOTS, [("the holder e0", False)])

    assert home.rows("FROM kv_blocks") == []


def test_what_has_left_the_replay_buffer_is_missed_at_the_buffers_own_time(home):
    with closing(Engine(buffer_steps=2)) as engine:
        for block in range(5):
            engine.publish(stored(block, time=1.7e9 + block))
        home.ok("collect", "vllm", engine.endpoint, "--replay", engine.replay, "--once")

    topics, notes = lacking(home, "time:1700000003.5")
    assert topics == ["kv"]
    assert "the replay buffer no longer had them" in notes


@pytest.mark.parametrize(
    "text",
    [
        "GET https://admin:hunter2@bmc/redfish failed",
        "GET https://admin:hun@ter2/hunter2@bmc/redfish failed",
        "404 for url: https://bmc/fans?sig=hunter2&x=1",
        "bad header Authorization: Bearer hunter2",
        "login failed, password=hunter2",
        '{"api_key": "two words hunter2"}',
        "ipmitool --password hunter2 failed",
        "rejected eyJhbGciOiJIUzI1NiJ9hunter2eyJzdWIiOiIx",
    ],
)
def test_a_reason_is_recorded_without_its_secret(text):
    assert "hunter2" not in without_secrets(text)


def test_a_reason_with_no_secret_is_kept():
    text = "[Errno 2] No such file or directory: '/run/fan-speeds/node-0123'; is it mounted?"

    assert without_secrets(text) == text


def test_only_known_phrases_of_a_programs_errors_are_quoted():
    said = "hunter2\nThe connection to the server api:6443 was refused - did you specify the host?"

    assert known_causes(said) == "connection refused"


def test_addresses_that_differ_only_in_their_query_stay_apart():
    assert public_url("http://h/probe?target=a") != public_url("http://h/probe?target=b")


def test_a_streams_name_does_not_depend_on_a_token(home, exporter):
    urls = [f"127.0.0.1:{exporter.server_port}/m?token={each}&gpu=0" for each in "ab"]
    exporter.text = LINK_UP

    home.ok("collect", "prometheus", *urls, "--once")

    [(first,), (second,)] = home.rows(
        "SELECT stream FROM control_events WHERE stream > '' ORDER BY 1"
    )
    assert second == f"{first} (2)"


def test_windows_and_an_unexplained_failure_mention_a_stretch_that_is_over(home):
    blind = {"stream": "journal", "topics": ["faults"], "message": "it failed"}
    home.append(
        grant("ctl#1@1", "j", "n1", time="2026-03-09T01:00Z"),
        event("n1#1@2", "source.blinded", **blind, time="2026-03-09T01:30Z"),
        release("ctl#2@3", "j", reason="FAILED", time="2026-03-09T02:00Z"),
        event("n1#2@4", "source.recovered", stream="journal", time="2026-03-09T02:30Z"),
        note("ctl#3@5", time="2026-03-09T06:00Z"),
    )

    for question in (["why", "j"], ["incidents"], ["report", "reliability"]):
        assert "n1 could not see journal" in " ".join(home.ok(*question).split()), question
    assert not home.json("incidents")["complete"]
    assert home.json("incidents", "--since", "1h")["complete"]
