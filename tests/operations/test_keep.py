"""`--keep` deletes by recorded time, and only while the sources agree on it."""

import signal

import pytest

import fabriclog
from support.cli import Cli
from support.clocks import YEAR, Clocks
from support.events import rows
from support.following import following
from support.kafka import wait_until
from support.pruning import answers


def ten_hours(*sources, rounds=True, **error):
    """Each source writes a block an hour. The first has the error."""
    clocks = Clocks(rounds=rounds)
    if rounds:
        clocks.heartbeats(*sources)
    for hour in range(10):
        for source in sources:
            clocks.add(hour + 0.5, "kv.written", source, holder=source, blocks=[hour])
    if error:
        clocks.set_wrong(sources[0], **error)
    return clocks


@pytest.mark.parametrize("rounds", [False, True])
def test_it_counts_back_from_the_logs_last_time_and_prints_its_clock(tmp_path, rounds):
    with ten_hours("a", "b", "c", rounds=rounds, error=0.01).recorded(tmp_path) as recorder:
        before = answers(recorder)
        result = Cli(tmp_path).run("prune", "--topic", "kv", "--keep", "3h15m")
        assert "at clock:" in result.stderr and result.exit_code == 0
        assert rows(recorder, "SELECT DISTINCT blocks[1] FROM kv_events ORDER BY 1") == [
            (hour,) for hour in range(7 if rounds else 6, 10)
        ]
        assert answers(recorder) == before


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(
    ("sources", "error"),
    [
        ("ab", {"error": YEAR}),
        ("ab", {"error": -YEAR}),
        ("abc", {"error": 5}),
        ("abc", {"error": -5}),
        ("abc", {"error": YEAR, "start": 8}),
        ("a", {"error": 50 * YEAR, "start": 8}),
        ("a", {"error": 50 * YEAR, "start": 2}),
    ],
    ids=str,
)
def test_a_wrong_clock_deletes_nothing_that_the_right_time_would_keep(
    tmp_path, sources, error, rounds
):
    with ten_hours(*sources, rounds=rounds, **error).recorded(tmp_path) as recorder:
        result = Cli(tmp_path).run("prune", "--topic", "kv", "--keep", "3h")
        assert (result.exit_code, "disagree on the time" in result.stderr) == (2, True), (
            result.output
        )
        assert len(rows(recorder, "FROM kv_events")) == 10 * len(sources)


def test_naming_the_clock_gets_past_an_old_dispute(tmp_path):
    with ten_hours("a", "b", "c", error=5, start=1, end=2).recorded(tmp_path) as recorder:
        with pytest.raises(fabriclog.InvalidInput, match=r"a is .* ahead") as refusal:
            recorder.prune("kv", keep="6h")
        assert recorder.prune("kv", before=str(refusal.value).split()[-1]).events == 12
        assert recorder.prune("kv", keep="3h").events == 9


def test_a_follower_prunes_by_itself_and_reports_when_it_may_not(tmp_path):
    with ten_hours("a", "b").recorded(tmp_path / "sound") as recorder:
        before = answers(recorder)
        with following(
            Cli(recorder.home), "--keep", "kv=3h", "--archive", tmp_path / "a"
        ) as service:
            wait_until(lambda: service.metric("pruned_events_total") == 14)
            assert service.metric("upkeep_stalled") == 0
            service.stop(signal.SIGTERM)
        assert answers(recorder) == before and len(list((tmp_path / "a").iterdir())) == 1

    with (
        ten_hours("a", "b", "c", error=5).recorded(tmp_path / "skewed") as recorder,
        following(Cli(recorder.home), "--keep", "3h") as service,
    ):
        wait_until(lambda: service.metric("upkeep_stalled") == 1)
        assert service.get("/healthz")[0] == 200
        assert "disagree on the time" in service.stop(signal.SIGTERM)


def test_nothing_but_that_setting_prunes(tmp_path):
    with ten_hours("a").recorded(tmp_path):
        assert "--keep needs --follow" in Cli(tmp_path).run("project", "--keep", "1h").stderr
        refused = Cli(tmp_path).run("project", "--follow", "--keep", "faults=1h")
        assert "cannot be pruned" in refused.stderr
