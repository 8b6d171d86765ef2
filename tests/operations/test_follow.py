import signal

import pytest
from filelock import FileLock

import fabriclog
from fabriclog.operations.service.follower import Follower
from fabriclog.operations.service.metrics import Metrics, parse_address, serve
from support import logs
from support.cli import Cli
from support.following import following
from support.kafka import wait_until
from support.logs import event, faults
from support.subscribing import Feed


def test_the_service_measures_checkpoints_and_lets_others_work(tmp_path):
    feed, cli = Feed(tmp_path), Cli(tmp_path)
    feed.append(*faults(1, 3), event(6))
    logs.append_raw(feed.log, "jobs", [b"garbage"])
    with following(cli, "--checkpoint-every", "3") as service:
        wait_until(lambda: service.metric("checkpoints_total") == 1)
        assert [service.metric(name) for name in ("gaps", "missing_events", "rejects")] == [1, 2, 1]
        assert (service.get("/healthz"), service.get("/other")[0]) == ((200, "ok\n"), 404)
        cli.append(*faults(4, 5))
        assert cli.value("SELECT count(*) FROM faults") == 6
        wait_until(lambda: service.metric("checkpoints_total") == 2)
        wait_until(lambda: service.metric("gaps") == service.metric("lag_records") == 0)
        service.stop(signal.SIGTERM)
    assert cli.rows("SELECT name FROM checkpoints ORDER BY clock") == [("auto-3",), ("auto-6",)]
    cli.ok("checkpoint", "verify")


def test_the_service_waits_for_a_log_that_is_not_there_yet(tmp_path, kafka_url):
    with following(Cli(tmp_path, kafka_url), "--publish") as service:
        wait_until(lambda: service.get("/healthz")[0] == 503)
        assert service.metric("healthy") == 0
        Feed(tmp_path, kafka_url).append(*faults(1, 2))
        wait_until(lambda: service.metric("published_records_total") == 2)
        wait_until(lambda: service.get("/healthz")[0] == 200)
        assert service.stop(signal.SIGINT).count("still trying") == 1


def test_checkpoints_pass_recorded_drops_and_ignore_bookkeeping(tmp_path):
    feed = Feed(tmp_path)
    dropped = [{"from_seq": 2, "to_seq": 3}]
    feed.append(event(1), event(4), event(5, "source.heartbeat", dropped=dropped))
    with fabriclog.open(tmp_path) as recorder:
        follower = Follower(recorder, checkpoint_every=1)
        follower.step()
        feed.append(event(6, "source.heartbeat", dropped=dropped))
        follower.step()
        Follower(recorder, checkpoint_every=1).step()
        [checkpoint] = recorder.checkpoints()
        assert (checkpoint.name, checkpoint.events, checkpoint.complete) == ("auto-2", 3, False)
        assert recorder.verify_checkpoint("auto-2").ok


def test_lag_shows_while_another_command_has_the_lock(tmp_path):
    Feed(tmp_path).append(*faults(1, 4))
    with fabriclog.open(tmp_path) as recorder, FileLock(tmp_path / "projector.lock"):
        follower = Follower(recorder)
        follower.step()
    assert follower.metrics.registry.get_sample_value("fabriclog_lag_records") == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--follow", "--publish"], "embedded log"),
        (["--publish"], "--publish needs --follow"),
        (["--checkpoint-every", "5"], "needs --follow"),
        (["--follow", "--checkpoint-every", "0"], "1 or more"),
        (["--follow", "--metrics-address", "localhost"], "is not an address"),
        (["--follow", "--metrics-address", "70000"], "is not an address"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, options, cause):
    Feed(tmp_path)
    result = Cli(tmp_path).run("project", *options)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_addresses():
    assert parse_address("9464") == parse_address(":9464") == ("127.0.0.1", 9464)
    assert parse_address("0.0.0.0:9464") == ("0.0.0.0", 9464)
    assert parse_address("[::1]:9464") == ("::1", 9464)
    with serve(Metrics(), "0") as url, pytest.raises(fabriclog.InvalidInput, match="in use"):
        serve(Metrics(), url.removeprefix("http://")).__enter__()
