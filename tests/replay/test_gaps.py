"""Listing gaps, and accepting their loss."""

import getpass
import random
import re
import shlex

import pytest

import fabriclog
from fabriclog.operations.service.follower import Follower
from fabriclog.replay.cuts import gaps
from fabriclog.schemas.model import EVENT_BYTES_MAX
from support.cli import Cli, run
from support.events import add, event, grant, note, release
from support.reporting import needs_old_duckdb, plain_client

LONG = 4471000000000001
TWIN = 4471999999999999


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "home")


@pytest.fixture(params=["embedded", "kafka"])
def on_each_log(request, tmp_path):
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    return Cli(tmp_path / "home", url), url


def stable(cli):
    query = "SELECT id FROM events WHERE source <> 'fabriclog' ORDER BY clock"
    return [event_id for (event_id,) in cli.rows(query, at="stable")]


def listed(cli, *options):
    return [(gap["range"], gap["status"]) for gap in cli.json("gaps", *options)]


def accept(cli, *arguments):
    return [each["range"] for each in cli.json("gaps", "accept", *arguments)]


def heartbeat(stamp, *dropped):
    ranges = [{"from_seq": first, "to_seq": last} for first, last in dropped]
    return event(stamp, "source.heartbeat", dropped=ranges)


def follow(cli, text, command):
    """Run the command that a message advises."""
    advice = re.search(rf"fabriclog ({command}[^`\n]*)", text)
    return cli.ok(*shlex.split(advice[1]))


def test_accepting_a_loss_lets_stable_move_on_and_keeps_the_gap_visible(on_each_log):
    cli, _ = on_each_log
    cli.append(note("a#1@1"), note("a#4@4"), note("b#1@5", "a/1#3"), note("c#1@6", "b/1#1"))
    assert stable(cli) == ["a/1#1"]

    warning = cli.run("sql", "SELECT 1").stderr
    screen = follow(cli, warning, "gaps")
    assert re.search(r"a/1#2\.\.3 +2 +missing", screen)
    follow(cli, screen, "gaps accept")

    assert stable(cli) == ["a/1#1", "a/1#4", "b/1#1", "c/1#1"]
    [gap] = cli.json("gaps")
    assert (gap["range"], gap["events"], gap["status"]) == ("a/1#2..3", 2, "accepted")
    assert (gap["user"], gap["message"]) == (getpass.getuser(), "why")
    assert cli.rows("SELECT accepted, accepted_by FROM gaps") == [(True, gap["accepted_by"])]
    for position in ("head", "stable"):
        coverage = cli.json("state", "--at", position)["coverage"]
        assert not coverage["complete"]
        assert "2 events missing (2 accepted as lost): a/1#2..3" in coverage["notes"][0]


def test_automatic_checkpoints_move_on_and_verify_after_the_event_arrives(on_each_log):
    cli, url = on_each_log
    cli.append(grant("s#1@1", "a", "g"), note("s#3@3"), note("s#4@4"))
    with fabriclog.open(cli.home, url) as recorder:
        follower = Follower(recorder, checkpoint_every=2)
        follower.step()
        measured = follower.metrics.registry.get_sample_value
        assert recorder.checkpoints() == []
        assert (measured("fabriclog_gaps"), measured("fabriclog_awaited_gaps")) == (1, 1)
        recorder.accept_gaps()
        follower.step()
        assert (measured("fabriclog_gaps"), measured("fabriclog_awaited_gaps")) == (1, 0)
        assert [each.name for each in recorder.checkpoints()] == ["auto-3"]

    cli.append(release("s#2@2", "a"))
    assert listed(cli) == []
    assert cli.rows("SELECT allocation FROM allocations", at="stable") == []
    assert cli.rows("SELECT allocation FROM allocations", at="checkpoint:auto-3") == [("a",)]
    assert listed(cli, "--at", "checkpoint:auto-3") == [("s/1#2", "accepted")]
    assert all(check["ok"] for check in cli.json("verify"))


def test_a_refused_checkpoint_leads_to_gaps_and_is_made_once_they_are_accepted(on_each_log):
    cli, _ = on_each_log
    cli.append(note("a#1@1"), heartbeat("a#3@3", (2, 2)), note("a#5@5"))
    refused = cli.run("checkpoint", "create", "c")
    assert refused.exit_code == 2
    assert "Use --at stable" in refused.stderr
    assert cli.json("checkpoint", "create", "early", "--at", "stable")["events"] == 2

    follow(cli, follow(cli, refused.stderr, "gaps"), "gaps accept")

    for position in ("stable", "head"):
        assert not cli.json("checkpoint", "create", position, "--at", position)["complete"]
    cli.append(note("a#4@4"))
    assert [check["ok"] for check in cli.json("checkpoint", "verify")] == [True] * 3


def test_an_accepted_gap_excuses_no_other_loss_from_a_checkpoint(cli):
    cli.append(note("a#2@9"), note("b#1@2", "a/1#2"), note("c#2@1"))
    accept(cli, "--all")
    refused = cli.run("checkpoint", "create", "c", "--at", "clock:5")
    assert "a clock puts an effect before its cause" in refused.stderr


def test_part_of_a_gap_frees_only_what_depends_on_that_part(cli):
    cli.append(note("a#1@1"), note("a#9@9"), note("b#1@10", "a/1#3"), note("c#1@11", "a/1#6"))
    assert accept(cli, "a#2..4") == ["a/1#2..4"]
    assert listed(cli) == [("a/1#2..4", "accepted"), ("a/1#5..8", "missing")]
    assert stable(cli) == ["a/1#1", "b/1#1"]
    assert listed(cli, "--at", "stable") == [("a/1#2..4", "accepted")]
    # Any event of the hole may have a clock that is low enough.
    assert listed(cli, "--at", "clock:1") == listed(cli)
    assert accept(cli, "--all") == ["a/1#5..8"]
    assert len(stable(cli)) == 4


def test_a_gap_that_is_partly_dropped_and_partly_accepted_holds_nothing_back(cli):
    cli.append(note("a#1@1"), heartbeat("a#9@9", (2, 3), (7, 8)))
    assert listed(cli) == [("a/1#2..8", "missing")]
    accept(cli, "a#4..6")
    assert [status for _, status in listed(cli)] == ["dropped", "accepted", "dropped"]
    assert stable(cli) == ["a/1#1", "a/1#9"]
    notes = cli.json("state")["coverage"]["notes"]
    assert "7 events missing (4 dropped by their producer, 3 accepted as lost)" in notes[0]


def test_only_what_is_missing_now_is_accepted(cli):
    cli.append(note("a#1@1"), note("a#3@3"), note("a#5@5"))
    assert accept(cli, "a#1..99", "a#2") == ["a/1#2", "a/1#4"]
    cli.append(note("a#7@7"))
    assert stable(cli) == ["a/1#1", "a/1#3", "a/1#5"]


def test_accepting_again_writes_nothing(cli):
    cli.append(note("a#2@2"), heartbeat("b#2@3", (1, 1)))
    assert accept(cli, "--all") == ["a/1#1"]
    events = cli.value("SELECT count(*) FROM events")
    assert accept(cli, "--all") == accept(cli, "a#1") == []
    assert cli.value("SELECT count(*) FROM events") == events


def test_voiding_an_acceptance_holds_stable_back_again_and_spares_checkpoints(cli):
    cli.append(note("a#1@1"), note("a#3@3"))
    screen = cli.ok("gaps", "accept", "a/1#2")
    cli.ok("checkpoint", "create", "c", "--at", "stable", "--allow-gaps")
    follow(cli, screen, "void")
    assert listed(cli) == [("a/1#2", "missing")]
    assert stable(cli) == ["a/1#1"]
    assert cli.json("checkpoint", "verify", "c")[0]["ok"]


@pytest.mark.parametrize(
    "typed", [f"n/x/{LONG}#2..3", f"n/x/{LONG}#2-3", "n/x/44710#2..3,", "n/x#2..3", "n/x/44710"]
)
def test_a_range_may_be_typed_as_anything_prints_it(cli, typed):
    stamps = [(LONG, 1), (LONG, 4), (TWIN, 1), (TWIN, 2), (TWIN, 3), (TWIN, 5)]
    cli.append(
        *(note("s#1@1") | {"source": "n/x", "epoch": e, "seq": n, "clock": n} for e, n in stamps)
    )
    assert "n/x/44710#2..3 " in cli.ok("gaps")
    assert accept(cli, typed) == [f"n/x/{LONG}#2..3"]


def test_an_epoch_of_which_nothing_arrived_can_be_accepted(cli):
    cli.append(note("b#1@5", f"gone/{LONG}#2"))
    assert accept(cli, "gone/4471#1..2") == [f"gone/{LONG}#1..2"]
    assert stable(cli) == ["b/1#1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a#2", "a#3"], "'a#3' is no gap: the log lacks none of those events"),
        (["a#7..9"], "nothing shows that a/1 came as far as #7"),
        (["void#1"], "void/1 is void"),
        (["twin#1"], f"could be twin/{LONG}, twin/{TWIN}"),
        (["nobody#1"], "no source or epoch 'nobody'"),
        (["a#3..2"], "is not a range"),
        (["a#0"], "is not a range"),
        (["a#two"], "is not a range"),
        (["a#2", "--all"], "either the ranges to accept, or --all"),
        ([], "either the ranges to accept, or --all"),
        (["a#2", "--message", "m" * EVENT_BYTES_MAX], "'message'"),
    ],
)
def test_a_wrong_call_names_its_cause_and_accepts_nothing(cli, arguments, cause):
    cli.append(note("a#1@1"), note("a#3@3"), note(f"twin/{LONG}#2@1"), note(f"twin/{TWIN}#2@1"))
    cli.append(
        note("void#2@1"), event("a#4@4", "source.voided", voided_source="void", voided_epoch=1)
    )
    result = cli.run("gaps", "accept", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert cli.value("SELECT count(*) FROM events WHERE type = 'gap.accepted'") == 0


def test_more_ranges_than_fit_one_event(cli):
    source, total = "s" * 1000, 1200
    with fabriclog.open(cli.home, create=True) as recorder:
        add(recorder, *(note(f"{source}#{2 * n}@{n}") for n in range(1, total + 1)))
        accepted = recorder.accept_gaps(message="m" * 100_000)
    assert sum(len(str(seqs)) for seqs in accepted) > EVENT_BYTES_MAX
    assert cli.value("SELECT count(*) FROM gaps WHERE accepted") == total
    assert cli.value("SELECT count(*) FROM events WHERE type = 'note'", at="stable") == total


def test_a_note_names_the_awaited_gaps_first(cli):
    cli.append(*(note(f"a#{2 * n}@{n}") for n in range(1, 9)))
    accept(cli, "a#1..13")
    assert "as lost): a/1#15, a/1#1," in cli.json("state")["coverage"]["notes"][0]


def test_a_salvaged_log_s_marker_can_be_accepted(cli, tmp_path):
    cli.append(*(note(f"a#{n}@{n}", message="m" * 100) for n in range(1, 3000)))
    log = cli.home / "log.sqlite"
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    marker = fabriclog.salvage_log(cli.home, tmp_path / "saved").marker
    saved = Cli(tmp_path / "saved")
    assert accept(saved, marker) == [f"{marker}#1"]
    assert f"{marker}#2" in stable(saved)
    assert not saved.json("state")["complete"]


def test_names_and_messages_stay_text(cli):
    cli.append(note("a\x1b[2J#2@1"))
    screens = cli.ok("gaps", "accept", "--all", "--message", "\x1b[31m\nred") + cli.ok("gaps")
    assert "\x1b" not in screens
    assert r"\x1b[31m\nred" in screens


def test_options_may_stand_before_the_subcommand(cli):
    cli.append(note("a#2@1"))
    assert "a/1#1" in run("gaps", *cli.where, "--limit", "1").stdout
    assert run("gaps", *cli.where, "accept", "--all").exit_code == 0
    assert listed(cli) == [("a/1#1", "accepted")]


def test_the_login_name_is_optional(monkeypatch):
    def no_such_user():
        raise KeyError("getpwuid(): uid not found")

    monkeypatch.setattr(getpass, "getuser", no_such_user)
    [written] = gaps.accepting_events([gaps.SeqRange("a", 1, 2, 3)], None)
    assert "attrs" not in written


def random_ranges(rng, number):
    starts = [rng.randint(1, 40) for _ in range(number)]
    return [(start, start + rng.randint(0, 6)) for start in starts]


def seqs_in(ranges):
    return {seq for first, last in ranges for seq in range(first, last + 1)}


@pytest.mark.parametrize("old", [False, pytest.param(True, marks=needs_old_duckdb)])
@pytest.mark.parametrize("acceptances", [0, 6])
def test_the_view_and_stable_agree_with_a_count_by_hand(cli, old, acceptances):
    rng, events, fates = random.Random(acceptances), [], {}
    nonsense = ["s0/1", "s0/1#9-2", f"s0/1#1-{2**63 - 1}", f"s0/{2**70}#1", f"s0/1#{2**70}"]
    for source in (f"s{number}" for number in range(30)):
        present = seqs_in(random_ranges(rng, 5))
        dropped, accepted = random_ranges(rng, 3), random_ranges(rng, acceptances)
        events += [note(f"{source}#{seq}@{seq}") for seq in present]
        events.append(heartbeat(f"{source}#50@50", *dropped))
        for number, (first, last) in enumerate(accepted, 1):
            left_out = [f"{source}/1#{first}{rng.choice(['-', '..'])}{last}", *nonsense]
            events.append(event(f"for-{source}#{number}@60", "gap.accepted", left_out=left_out))
        for seq in set(range(1, 50)) - present:
            fates[source, seq] = (seq in seqs_in(dropped), seq in seqs_in(accepted))
    cli.append(*events)
    cli.ok("project")

    filtered = "FROM gaps WHERE source = 's3' AND to_seq > from_seq AND NOT accepted"
    rows, few = plain_client(
        cli.home, ["FROM gaps ORDER BY ALL", f"{filtered} ORDER BY ALL"], old=old
    )
    assert few == [
        row
        for row in rows
        if row["source"] == "s3" and row["to_seq"] > row["from_seq"] and not row["accepted"]
    ]
    seen = []
    for row in rows:
        keys = [(row["source"], seq) for seq in range(row["from_seq"], row["to_seq"] + 1)]
        seen += keys
        assert row["dropped"] == all(fates[key][0] for key in keys)
        assert {fates[key][1] for key in keys} == {row["accepted"]}
        assert (row["accepted_by"] is not None) == row["accepted"]
    assert sorted(seen) == sorted(fates)
    awaited = [key for key, fate in fates.items() if not any(fate)]
    assert set(stable(cli)) == {
        f"{each['source']}/1#{each['seq']}"
        for each in events
        if not any(source == each["source"] and seq < each["seq"] for source, seq in awaited)
    }
