"""Ctrl-C and closed pipes, on real processes."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from workload import Workload

import fabriclog
from support.cli import COMMAND, Cli
from support.importing import pods
from support.kafka import wait_until

EVENTS = 100_000


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    home = tmp_path_factory.mktemp("interruptions")
    with fabriclog.open(home, create=True) as recorder:
        Workload(EVENTS).append_to(recorder.log)
        recorder.project()
    return Cli(home)


def has_open(pid, ending):
    with suppress(OSError):
        return any(str(fd.readlink()).endswith(ending) for fd in Path(f"/proc/{pid}/fd").iterdir())


@pytest.mark.xdist_group("interruptions")
@pytest.mark.parametrize(
    ("command", "once_open"),
    [
        (["project", "--rebuild"], "projector.lock"),
        (["sql", "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"], ".json"),
        (["replay", "--format", "json"], ".json"),
        (["verify"], "projector.lock"),
        (["import", "pods.csv"], "pods.csv"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_ctrl_c_ends_quietly_and_changes_nothing(cli, tmp_path, command, once_open):
    (tmp_path / "pods.csv").write_text(pods(*((f"p{n}", 1, 2, 3) for n in range(100_000))))
    with subprocess.Popen(
        [*COMMAND, *cli.where, *command],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: has_open(process.pid, once_open))
        time.sleep(random.uniform(0, 0.3))
        process.send_signal(signal.SIGINT)
        try:
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
        finally:
            process.kill()
    result = cli.run("sql", "SELECT count(*) FROM events", "--format", "csv")
    assert (int(result.stdout.split()[-1]), result.stderr) == (EVENTS, "")


@pytest.mark.xdist_group("interruptions")
@pytest.mark.parametrize(
    "command",
    [["state"], ["sql", "FROM events", "--format", "csv"], ["tail", "--no-follow"]],
    ids=lambda command: command[0],
)
def test_a_closed_pipe_ends_quietly(cli, command):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"FABRICLOG_HOME": str(cli.home), "PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        [*COMMAND, *command], env=environment, stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.xdist_group("interruptions")
def test_a_full_standard_output_is_an_error_in_one_line(cli):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*COMMAND, *cli.where, "sql", "SELECT 1"],
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "No space left" in done.stderr
