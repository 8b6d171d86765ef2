import signal
import subprocess
import sys

import pytest

from support.paths import ROOT
from support.producing import (
    assert_sound,
    id_of,
    messages,
    new_log,
    of_type,
    run_host,
    user_events,
)

EXAMPLE = ROOT / "examples" / "scheduler_hook.py"


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path)


def test_a_host_that_forgets_to_close_loses_nothing(log, tmp_path):
    host = run_host('Producer(EmbeddedLog(paths[0]), "s").note("unflushed")', tmp_path)
    assert (host.returncode, host.stderr) == (0, "")
    assert messages(log) == ["unflushed"]
    assert len(of_type(log, "source.closed")) == 1


def test_a_host_exits_in_peace_with_its_log_away(tmp_path):
    host = run_host('Producer(lambda: EmbeddedLog(paths[0]), "s").note("m")', tmp_path / "none")
    assert host.returncode == 0
    assert "lost events" in host.stderr
    assert "Traceback" not in host.stderr


def test_a_signal_handler_may_close_the_producer_in_the_middle_of_a_call(log, tmp_path):
    script = """
        def stop(*_):
            producer.close()
            sys.exit()

        def wall_clock():
            if armed:
                armed.clear()
                signal.raise_signal(signal.SIGTERM)
            return 0

        armed = []
        signal.signal(signal.SIGTERM, stop)
        producer = Producer(EmbeddedLog(paths[0]), "s", wall_clock=wall_clock)
        producer.note("before")
        producer.flush()
        time.sleep(0.5)
        armed.append(True)
        producer.note("interrupted")
    """
    host = run_host(script, tmp_path)
    assert (host.returncode, host.stderr) == (0, "")
    assert messages(log) == ["before"]
    assert len(of_type(log, "source.closed")) == 1
    assert_sound(log)


def test_a_forked_child_writes_an_epoch_of_its_own(log, tmp_path):
    script = """
        producer = Producer(lambda: EmbeddedLog(paths[0]), "s", state_dir=paths[0] / "state")
        if (child := os.fork()) == 0:
            producer.note("child")
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        producer.note("parent")
        with Producer(lambda: EmbeddedLog(paths[0]), "s", state_dir=paths[0] / "state"):
            print(len(list(paths[0].glob(f"state/*/{producer.epoch}"))))
    """
    host = run_host(script, tmp_path)
    assert (host.returncode, host.stdout) == (0, "1\n"), host.stderr
    epochs = {event["message"]: event["epoch"] for event in user_events(log)}
    assert epochs["parent"] != epochs["child"]
    assert_sound(log)


def test_a_child_that_outlives_its_parent_loses_nothing(tmp_path):
    script = """
        producer = Producer(lambda: EmbeddedLog(paths[0], create=True), "s")
        producer.note("before")
        producer.flush()
        (child_wrote, tell_parent), (parent_ended, parent_lives) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(parent_lives)
            producer.note("child, early")
            producer.flush()
            os.write(tell_parent, b".")
            os.read(parent_ended, 1)
            producer.note("child, late")
            producer.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        os.read(child_wrote, 1)
        producer.note("parent")
    """
    host = run_host(script, tmp_path)
    assert host.returncode == 0, host.stderr
    written = ["before", "child, early", "child, late", "parent"]
    assert sorted(messages(new_log(tmp_path))) == written


def test_a_forked_child_cannot_use_a_log_that_its_parent_opened(log, tmp_path):
    script = """
        producer = Producer(EmbeddedLog(paths[0]), "s")
        producer.note("parent")
        producer.flush()
        if (child := os.fork()) == 0:
            producer.note("child")
        os.waitpid(child, 0)
    """
    host = run_host(script, tmp_path)
    assert "made before a fork" in host.stderr
    assert messages(log) == ["parent"]
    assert_sound(log)


def test_a_restart_after_a_kill_cites_only_what_was_durable(log, tmp_path):
    script = """
        log = EmbeddedLog(paths[0])
        producer = Producer(log, "s", state_dir=paths[0] / "state")
        producer.note("flushed")
        producer.flush()
        log.append = lambda batches: os.kill(os.getpid(), signal.SIGKILL)
        producer.note("never sent")
        time.sleep(100)
    """
    assert run_host(script, tmp_path).returncode == -signal.SIGKILL
    restart = 'Producer(EmbeddedLog(paths[0]), "s", state_dir=paths[0] / "state").note("again")'
    assert run_host(restart, tmp_path).returncode == 0
    assert messages(log) == ["flushed", "again"]
    flushed, again = user_events(log)
    (first,) = [e for e in of_type(log, "round.announced") if e["epoch"] == again["epoch"]][:1]
    assert first["causes"][0].startswith(id_of(flushed).partition("#")[0])
    assert_sound(log)


def test_the_scheduler_hook_example(log, tmp_path):
    def hook(*arguments):
        command = [sys.executable, EXAMPLE, "--home", tmp_path, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    token = hook("start", "train-70b", "node-3/gpu0", "node-3/gpu1", "--tenant", "research")
    hook("end", "train-70b", "--reason", "completed", "--after", token)
    granted, released = user_events(log)
    assert [claim["resource"] for claim in granted["claims"]] == ["node-3/gpu0", "node-3/gpu1"]
    assert (granted["tenant"], released["reason"]) == ("research", "completed")
    assert released["causes"] == [id_of(granted)]
    assert_sound(log)


def test_the_example_of_the_producer_page(tmp_path):
    page = (EXAMPLE.parents[1] / "docs" / "producer.md").read_text("utf-8")
    code = page.split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    granted, fault = user_events(new_log(tmp_path / ".fabriclog"))
    assert fault["causes"] == [id_of(granted)]
