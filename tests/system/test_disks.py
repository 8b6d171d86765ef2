"""A full disk and a read-only one. Each test runs again in a mount namespace of its own."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import fabriclog
from support.cli import Cli, run
from support.events import gpu, grant, note, write

_DISK = "FABRICLOG_TEST_DISK"


def on_a_small_disk(test):
    def rerun(request, tmp_path):
        if _DISK in os.environ:
            return test(Path(os.environ[_DISK]))
        mount = f'mount -t tmpfs -o size=24m small "${_DISK}" && exec "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        options = {"env": os.environ | {_DISK: str(tmp_path)}, "capture_output": True, "text": True}
        if (probe := subprocess.run([*command, "true"], **options)).returncode:
            pytest.skip(f"cannot mount a disk of its own here: {probe.stderr}")
        again = [sys.executable, "-m", "pytest", "-q", f"{__file__}::{request.node.name}"]
        done = subprocess.run([*command, *again], **options)
        assert done.returncode == 0, done.stdout
        return None

    return rerun


def fill(disk, leave=0):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 16))
    os.truncate(disk / "filler", (disk / "filler").stat().st_size - leave)


def started(disk):
    cli = Cli(disk / "home")
    cli.append(gpu("s#1@1", "g"), grant("s#2@2", "a", "g"))
    cli.ok("project")
    return cli


@on_a_small_disk
def test_a_full_disk_refuses_writes_whole_and_still_answers(disk):
    cli, count = started(disk), 2
    for leave in (0, 20_000, 70_000, 150_000, 400_000, 3_000_000):
        fill(disk, leave)
        lines = [
            write(f"s#{seq}@{seq}", seq, model="m" * 900) for seq in range(count + 1, count + 51)
        ]
        result = cli.run("append", stdin="\n".join(map(json.dumps, lines)))
        if result.exit_code == 0:
            count += len(lines)
        else:
            assert result.exit_code == 3
            assert "full" in result.stderr or "No space" in result.stderr
        answer = cli.run("sql", "SELECT count(*) FROM events", "--format", "csv")
        assert answer.exit_code == 0, answer.stderr
        assert int(answer.stdout.split()[-1]) == count or "may have more" in answer.stderr
    assert 2 < count < 302

    fill(disk)
    for command in (["export", "parquet", "--output", disk / "out"], ["project", "--rebuild"]):
        result = cli.run(*command)
        assert result.exit_code in (2, 3)
        assert "full" in result.stderr or "No space" in result.stderr
    assert Cli(disk / "new").run("append", stdin=json.dumps(note("s#1@1"))).exit_code == 3

    (disk / "filler").unlink()
    assert cli.json("state")["events"] == count
    assert all(check["ok"] for check in cli.json("verify"))
    Cli(disk / "new").append(note("s#1@1"))


def crash_after_appending(home):
    """Leave an event that only the write-ahead file has, and no index of that file."""
    program = (
        "import fabriclog, os, sys; producer = fabriclog.producer('p', home=sys.argv[1]);"
        " producer.note('last words'); producer.flush(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, home], check=True)
    (home / "log.sqlite-shm").unlink()


@on_a_small_disk
def test_the_log_can_be_read_and_copied_off_a_full_disk(disk):
    cli = started(disk)
    for is_after_a_crash in (False, True):
        if is_after_a_crash:
            crash_after_appending(cli.home)
        fill(disk)
        refused = cli.run("append", stdin=json.dumps(note("t#1@1")))
        assert (refused.exit_code, "disk is full" in refused.stderr) == (3, True)

        shown = cli.ok("tail", "--no-follow")
        assert ("last words" in shown) == is_after_a_crash
        assert all(check["ok"] for check in cli.json("verify"))
        with tempfile.TemporaryDirectory() as elsewhere:
            assert run("copy", cli.home, elsewhere).exit_code == 0
            assert Cli(elsewhere).ok("tail", "--no-follow") == shown
        assert "disk is full" in run("copy", cli.home, disk / "copy").stderr
        (disk / "filler").unlink()


@on_a_small_disk
def test_a_producer_keeps_its_events_until_the_disk_has_room(disk):
    cli = started(disk)
    with fabriclog.producer("p", home=cli.home) as producer:
        producer.flush()
        fill(disk)
        kept = producer.note("x" * 200_000)
        with pytest.raises(fabriclog.LogUnavailable, match="in memory only"):
            producer.flush()
        (disk / "filler").unlink()
        assert producer.flush(wait_seconds=30)
    assert cli.rows("SELECT id FROM events WHERE type = 'note'") == [(kept,)]
    assert cli.json("state")["complete"]


@on_a_small_disk
def test_a_read_only_home_answers_and_says_what_it_could_not_take_in(disk):
    def remount(how):
        subprocess.run(["mount", "-o", f"remount,bind,{how}", disk], check=True)

    cli = started(disk)
    digest = cli.json("state")["digest"]
    remount("ro")
    result = cli.run("state", "--format", "json")
    assert (json.loads(result.stdout)["digest"], result.stderr) == (digest, "")
    assert all(check["ok"] for check in cli.json("verify"))
    assert cli.json("why", "a")["causes"] == []
    for command in (["append"], ["project", "--rebuild"], ["checkpoint", "create", "c"]):
        result = cli.run(*command, stdin=json.dumps(note("s#3@3")))
        assert result.exit_code == 3
        assert "readonly" in result.stderr.lower().replace("-", "")

    remount("rw")
    cli.append(note("s#3@3"))
    remount("ro")
    result = cli.run("state", "--format", "json")
    assert json.loads(result.stdout)["digest"] == digest
    assert "the log may have more" in result.stderr
