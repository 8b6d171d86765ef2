"""`project --engine ray`, on two real Ray nodes and a real broker."""

import os
import signal
import socket
import subprocess
from contextlib import closing, suppress

import pytest
from workload import Workload

import fabriclog
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.intake.log_reader import Chunk
from fabriclog.projections.pipeline.projector import project
from fabriclog.projections.store.home import Home
from support.cli import COMMAND, Cli
from support.histories import random_history, seeds
from support.kafka import Topics
from support.model import Model
from support.model_checks import append, assert_agrees
from support.ray_cluster import two_nodes


def kill_one_worker_in_each(tasks, cluster, driver):
    killed = set()
    while driver.poll() is None:
        for task in tasks - killed:
            for pid in cluster.workers_running(task)[:1]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    killed.add(task)
        with suppress(subprocess.TimeoutExpired):
            driver.wait(0.02 if tasks - killed else None)
    return killed


def test_two_nodes_with_workers_killed_give_the_single_process_digest(tmp_path, kafka_url):
    alone, on_ray = Cli(tmp_path / "alone", kafka_url), Cli(tmp_path / "ray", kafka_url)
    with fabriclog.open(alone.home, kafka_url, create=True) as recorder:
        Workload(60_000, blocks_per_event=4).append_to(recorder.log)
        Workload(15_000, blocks_per_event=4).append_to(recorder.log)
    Topics(kafka_url).produce("kv", [b"not an event"])

    tasks, killed = {"read_slice", "fold_shard"}, set()
    with two_nodes() as cluster:
        command = [*COMMAND, *on_ray.where, "project", "--rebuild", "--engine", "ray"]
        command += ["--ray-address", cluster.address]
        # A short task may end between two looks at the processes.
        for _ in range(4):
            with subprocess.Popen(command, env=cluster.environment) as driver:
                killed |= kill_one_worker_in_each(tasks, cluster, driver)
            assert driver.returncode == 0
            if killed == tasks:
                break

    assert killed == tasks
    assert on_ray.json("project")["read"] == 0
    state, expected = on_ray.json("state"), alone.json("state")
    assert (state["digest"], state["events"]) == (expected["digest"], 60_000)
    assert on_ray.value("SELECT count(*) FROM rejects") == 1
    assert all(check["ok"] for check in on_ray.json("verify"))


class _FilesFromElsewhere(Engine):
    """The tasks' own code and the driver's, without the cluster between them."""

    topics = ("topology", "allocations", "faults", "kv")
    shares_memory = False

    def width(self):
        return 3

    def read(self, log, start, end, store):
        from fabriclog.projections.pipeline.ray_engine import read_slice

        home = log.path.parent
        middle = {name: (start.get(name, 0) + last) // 2 for name, last in end.items()}
        wave = Chunk()
        for row, bounds in ((0, (start, middle)), (10_000, (middle, end))):
            wave.extend(read_slice(home, None, *bounds, store.next_row + row))
        yield wave


@pytest.mark.parametrize("seed", seeds(2))
def test_files_written_by_tasks_agree_with_the_model(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("fabriclog.projections.folds.folds._STEPS_WORTH_HANDING_OVER", 1)
    history = random_history(f"tasks {seed}", conflict=0.1)
    with fabriclog.open(tmp_path, create=True) as recorder:
        with closing(_FilesFromElsewhere()) as engine:
            for increment in history.increments:
                append(recorder, increment)
                project(Home(tmp_path), recorder.log, engine=engine)
        assert_agrees(recorder, Model(history.delivered), "head")


def test_a_cluster_that_is_not_there_is_named(tmp_path):
    cli = Cli(tmp_path)
    cli.append({"type": "note", "message": "hello"})
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        result = cli.run("project", "--engine", "ray", "--ray-address", address)
    assert result.exit_code == 3
    assert f"cannot join the Ray cluster at {address}" in result.stderr

    # Ray would take this word as an order to start a cluster.
    result = cli.run("project", "--engine", "ray", "--ray-address", "local")
    assert (result.exit_code, "HOST:PORT" in result.stderr) == (2, True)
