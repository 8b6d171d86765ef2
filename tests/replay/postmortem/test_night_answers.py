"""The post-mortems on simulated nights and on a wide outage, held against what was planted."""

import accuracy
import outage_width
import pytest

import fabriclog


@pytest.fixture(scope="module")
def scored():
    # Not the seeds of `make accuracy`, so that rules which fit only those nights are caught.
    return accuracy.score_nights([101, 102, 103])


@pytest.mark.xdist_group("nights")
@pytest.mark.parametrize(
    "groups",
    [
        accuracy.CAUSES,
        (accuracy.HARDWARE, accuracy.SOFTWARE),
        (accuracy.VERDICTS,),
        (accuracy.INCIDENTS,),
        (accuracy.SURVIVORS,),
    ],
    ids=["causes", "causes on record", "verdicts", "incidents", "survivors"],
)
def test_nearly_all_answers_on_a_night_are_right(scored, groups):
    these = accuracy.Score([mark for mark in scored.marks if mark.group in groups])

    assert scored.share_right(*groups) >= accuracy.TARGET_SHARE, "\n".join(accuracy.misses(these))


@pytest.mark.xdist_group("nights")
def test_no_healthy_part_is_blamed(scored):
    assert scored.blames == []


def test_a_fifth_of_the_hosts_failing_blames_those_hosts_and_no_switch(tmp_path):
    failed = outage_width.record_outage(tmp_path, 160)

    with fabriclog.open(tmp_path) as recorder, recorder.at() as state:
        why = state.why("train")
        incidents = state.incidents().incidents

    assert why.verdict == "hardware"
    assert why.causes
    assert {cause.resource for cause in why.causes} <= set(failed)
    assert [loss.job for each in incidents for loss in each.losses] == ["train"]


def test_the_benchmark_of_width_runs_each_command(tmp_path):
    timing = outage_width.time_commands(tmp_path, 40, runs=1)

    assert list(timing) == ["why", "incidents", "export html"]
