"""Brokers that die or hang. These tests run brokers of their own, one cluster at a time."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import fabriclog
from fabriclog.log.open_log import open_log
from fabriclog.schemas.errors import LogUnavailable
from support.kafka import SCRIPT, Cluster, Topics, require_java, wait_until
from support.logs import append, event, faults, read_events

pytestmark = pytest.mark.xdist_group("own-brokers")


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "kafka")
    yield cluster
    cluster.down()


def rounds_heard(log, feed):
    """None while the feed cannot hear."""
    try:
        return log.codec.decode("control", feed.poll()).table["round"].to_pylist()
    except LogUnavailable:
        return None


def is_appended(log, events):
    try:
        append(log, events)
    except LogUnavailable:
        return False
    return True


def test_one_instance_outlasts_a_hung_broker_and_a_dead_one(cluster, tmp_path):
    url = cluster.up().new_url()
    with closing(open_log(tmp_path, url, create=True)) as first:
        append(first, [event(1, "round.announced", round=1)])
    with closing(open_log(tmp_path, f"{url}?timeout=2s")) as log, closing(log.rounds()) as feed:
        assert wait_until(lambda: rounds_heard(log, feed)) == [1]
        wait_until(partial(is_appended, log, [event(1, "round.announced", round=1)]))
        for number, how in enumerate((signal.SIGSTOP, signal.SIGKILL), 2):
            end, announcement = log.end(), event(number, "round.announced", round=number)
            cluster.signal(1, how)
            wait_until(lambda: rounds_heard(log, feed) is None)
            assert not is_appended(log, [announcement])
            with pytest.raises(LogUnavailable):
                read_events(log, {}, end)

            if how == signal.SIGSTOP:
                cluster.signal(1, signal.SIGCONT)
            cluster.up()
            wait_until(lambda: rounds_heard(log, feed) is not None)
            wait_until(partial(is_appended, log, [announcement]))
            wait_until(lambda number=number: number in (rounds_heard(log, feed) or []))
        assert {each["round"] for each in read_events(log)} == {1, 2, 3}


def test_killing_a_leader_under_load_loses_no_event_and_counts_none_twice(cluster, tmp_path):
    url = cluster.up("--nodes", "3").new_url()
    topics, stop, acknowledged = Topics(url), threading.Event(), dict.fromkeys("ab", 0)

    def write(source):
        with closing(open_log(tmp_path, url, create=True)) as log:
            while not stop.is_set():
                done = acknowledged[source]
                if is_appended(log, faults(done + 1, done + 200, source=source)):
                    acknowledged[source] = done + 200

    def await_progress(writers):
        goal = max(acknowledged.values()) + 2000
        wait_until(
            lambda: min(acknowledged.values()) >= goal or any(w.done() for w in writers), 120
        )

    with ThreadPoolExecutor(2) as threads:
        writers = [threads.submit(write, source) for source in acknowledged]
        try:
            await_progress(writers)
            partition = topics.metadata()["faults"].partitions[0]
            assert len(partition.replicas) == 3
            cluster.signal(partition.leader)
            await_progress(writers)
        finally:
            stop.set()
    for writer in writers:
        writer.result()
    assert topics.metadata()["faults"].partitions[0].leader != partition.leader

    with fabriclog.open(tmp_path / "home", url) as recorder, recorder.at("head") as state:
        assert recorder.log.check() == []
        query = "SELECT count(*) AS events FROM events WHERE source = ? AND seq <= ?"
        for source, count in acknowledged.items():
            assert state.sql(query, [source, count]).to_pylist() == [{"events": count}]


def test_the_script_says_what_it_lacks(tmp_path):
    command = [sys.executable, SCRIPT, "up", "--dir", tmp_path]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "is not on PATH: install a JDK" in done.stderr


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_java_a_test_is_skipped_except_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="Java 17") as raised:
        require_java()
    assert raised.type is outcome.Exception
