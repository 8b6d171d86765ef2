"""A grant in parts reads as one grant in a replay and in the exports."""

import json

import pytest

import fabriclog
from support.cli import Cli
from support.events import release
from support.large_grants import gpu_claims, in_parts


@pytest.fixture
def cli(tmp_path):
    """A request and its grant, a release, and then a grant that lacks a part."""
    cli = Cli(tmp_path / "home")
    asked = in_parts("r", 1, "allocation.requested_in_parts", job="j")
    cli.append(*asked, *in_parts(), release("s#4@14", "big"), *in_parts("t", 21)[1:])
    return cli


def replayed(cli, *options):
    return [(row["type"], row["summary"]) for row in cli.json("replay", *options)]


def test_a_replay_has_one_step_for_all_the_parts(cli):
    steps = [
        ("allocation.requested", "big (j) waits for 2 GPU on g1, g2"),
        ("allocation.granted", "big (j) holds 2 GPU on g1, g2"),
        ("allocation.released", "big (j) frees 2 GPU on g1, g2"),
        ("allocation.granted_in_parts", "no effect: some parts of big are missing"),
    ]
    assert replayed(cli) == steps
    assert replayed(cli, "--type", "allocation") == steps
    assert replayed(cli, "--about", "g1") == steps
    assert replayed(cli, "--type", "allocation.granted") == steps[1::2]


def test_the_parts_show_among_the_bookkeeping(cli):
    assert [name for name, _ in replayed(cli, "--all")].count("allocation.part") == 5


def test_a_trace_says_how_much_was_granted_and_not_what_a_part_has(cli, tmp_path):
    cli.ok("export", "perfetto", "--output", tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [(each["name"], each["args"]["what"]) for each in entries if each["ph"] == "X"]

    assert slices[1:6] == [
        ("allocation.part", "big, part 2 of 2"),
        ("allocation.requested", "big of j, 2 GPU"),
        ("allocation.part", "big, part 1 of 2"),
        ("allocation.part", "big, part 2 of 2"),
        ("allocation.granted", "big of j, 2 GPU"),
    ]
    assert slices[-1] == ("allocation.granted_in_parts", "(no effect) big")


def test_an_avro_export_gives_another_home_the_same_state(cli, tmp_path):
    cli.ok("export", "avro", "--output", tmp_path / "events.avro")
    copy = Cli(tmp_path / "copy")
    copy.ok("import", tmp_path / "events.avro")

    history = "FROM allocation_history ORDER BY ALL"
    assert len(cli.sql(history)) == 2
    assert copy.sql(history) == cli.sql(history)
    with fabriclog.open(copy.home) as recorder, recorder.at("head") as state:
        assert "big (t/1#3)" in "".join(state.coverage.notes)


def test_a_job_of_a_hundred_thousand_gpus_and_its_restart_fit_in_the_page(tmp_path):
    cli, claims = Cli(tmp_path / "home"), gpu_claims(100_000)
    with fabriclog.producer("sched", home=cli.home) as producer:
        producer.allocation_granted("first", claims, job="llm")
        producer.allocation_released("first")
        producer.allocation_granted("second", claims, job="llm")
    cli.ok("export", "html", "--output", tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text()
    assert len(page) < 10_000_000
    assert '"claims":{"rows":200000,' in page
    assert page.count(claims[-1]["resource"]) == 1
