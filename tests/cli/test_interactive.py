"""`replay -i`, driven by its keys and held to what the other commands say."""

import re
import subprocess
import sys

import pytest

import fabriclog
from fabriclog import EventFilter
from fabriclog.cli.interactive.keys import ACTIONS, BINDINGS
from support.cli import Cli, empty_home
from support.paths import ROOT
from support.stories import Story
from support.terminal import drive, in_tmux, needs_tmux

pytestmark = pytest.mark.xdist_group("interactive")

COLOURS = {*range(30, 39), *range(40, 49), *range(90, 108)}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("interactive") / "home")
    with fabriclog.open(cli.home, create=True) as recorder:
        fabriclog.simulate(recorder, "outage")
    return cli


def home_of(folder, events):
    cli = Cli(folder)
    cli.append(*events)
    return cli


def assert_agrees_with_state(cli, screen):
    """The screen's counts, rows and coverage are those of `state` at the position that it shows."""
    state, text = cli.json("state", "--at", screen.position), screen.text
    gpus = state["totals"]["gpu_milli_held"] / 1000
    assert re.search(rf"(?m)^{len(state['holders'])} holders? of {gpus:g} GPUs", text), text
    assert re.search(rf" {len(state['faults'])} open faults?", text), text
    assert ("coverage: INCOMPLETE" in screen.lines[0]) == (not state["complete"])
    assert "checking" not in screen.lines[0]

    held = re.findall(r"(?m)^[* ] (\S+) \((\S+)\) +(\d+) GPU ", text + " ")
    holders = {
        (row["job"], row["tenant"], str(row["gpu_milli"] // 1000)) for row in state["holders"]
    }
    assert set(held) <= holders
    panel = text[re.search(r"(?m)^\d+ holders? of", text).start() :].splitlines()[1:-2]
    shown = {
        found.groups() for line in panel if (found := re.match(r"(\S+) \((\w+)\): ", line[35:]))
    }
    assert shown <= {(row["slot"] or row["resource"], row["severity"]) for row in state["faults"]}
    assert bool(shown) == bool(state["faults"])
    return state


def assert_at_event(cli, screen):
    state = assert_agrees_with_state(cli, screen)
    stop = screen.app.stop
    rows = stop.standing.holders.drop_columns("is_near").to_pylist()
    assert sorted(map(_values, rows)) == sorted(map(_values, state["holders"]))
    assert set(stop.standing.faults["event"].to_pylist()) == {f["event"] for f in state["faults"]}


def _values(holder):
    return holder["job"], holder["gpu_milli"], holder["bytes"], holder["allocations"]


def test_an_outage_from_its_first_cause_to_the_restart(demo):
    incident = demo.json("incident")

    async def script(screen):
        assert screen.app.stop.point.step.id == incident["event"]
        assert "node-0/gpu1 (fatal): xid 79" in screen.chosen
        assert "incident 1 of 1" in screen.text
        assert re.search(r"(?m)^\* train-70b \(research\) +12 GPU", screen.text)
        assert_at_event(demo, screen)
        first_cause = screen.event
        assert demo.json("state", "--at", first_cause)["clock"] == screen.app.stop.point.clock

        await screen.press("k")
        assert_at_event(demo, screen)
        await screen.press("j", "f")
        assert "nccl timeout" in screen.chosen
        assert_at_event(demo, screen)

        [grant] = demo.json(
            "replay", "--from", screen.position, "--type", "allocation.granted", "--limit", 1
        )
        await screen.press("g")
        assert screen.app.stop.point.step.id == grant["id"]
        assert_at_event(demo, screen)

        await screen.enter("/", "train-70b")
        await screen.press("g")
        assert "granted       train-70b (research) holds 12 GPU" in screen.chosen
        await screen.press("up", "up")
        assert "NODE_FAIL: train-70b (research) frees" in screen.chosen
        assert_at_event(demo, screen)
        release = screen.event

        await screen.press("c")
        assert "nccl timeout" in screen.chosen
        assert "causal" in screen.lines[-2]
        await screen.press("c")
        assert screen.event == first_cause
        assert "inferred" in screen.lines[-2]
        await screen.press("b", "b")
        assert screen.event == release
        await screen.press("C")
        await screen.press("down", "enter")
        assert screen.event == first_cause

        await screen.enter("t", "03:15:30")
        assert screen.position == f"clock:{demo.json('state', '--at', 'time:03:15:30')['clock']}"
        assert_at_event(demo, screen)
        await screen.press("escape", "I")
        assert screen.event == first_cause
        assert "Events in logical order" in screen.text

        await screen.press("home")
        assert_at_event(demo, screen)
        await screen.press("end")
        assert_at_event(demo, screen)
        await screen.press("l")
        await screen.press("enter")
        assert screen.event == first_cause

    drive(demo.home, script)


def test_a_key_shows_what_its_command_prints(demo, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")

    async def script(screen):
        await screen.press("m", "f", "f")
        assert "faults +2 -0, allocations +0 -0" in screen.lines[1]
        for key in "wpesd":
            await screen.press(key)
            title, *shown = screen.lines[:-1]
            printed = demo.follow(f"`{title.strip()}`").stdout.splitlines()
            # The command stops a table early, and the page goes on.
            wanted = [line for line in printed if "more (--limit" not in line][:6]
            assert [line.split() for line in shown[: len(wanted)]] == [
                line.split() for line in wanted
            ]
            await screen.press("escape")
        await screen.press("enter")
        assert "message: all-reduce timed out" in screen.text
        await screen.press("q", "'")
        assert "xid 79" in screen.chosen

    drive(demo.home, script, size=(140, 40))


def test_a_key_that_leads_nowhere_says_why_and_moves_nothing(demo):
    async def script(screen):
        here = screen.event
        for keys, reason in [
            (["F"], "there is no earlier fault"),
            (["i"], "there is no later incident"),
            (["c"], "it cites no event, and nothing on record led to it"),
            (["d"], "no point is marked"),
            (["t", *"25:00", "enter"], "'25:00' is not a time of day"),
            (["t", *"soon", "enter"], "'soon' is not a position"),
            (["t", *"node-0#99999", "enter"], "the log has no event node-0#99999"),
            (["/", *"train-7b", "enter"], "is named 'train-7b'. Did you mean train-70b"),
        ]:
            await screen.press(*keys)
            assert reason in " ".join(screen.lines[-3:])
            assert screen.event == here
            assert "Events in logical order" in screen.text
        await screen.press("g", "p")
        assert "this event names neither" in screen.text

    drive(demo.home, script)


def test_it_opens_where_it_is_told_and_fits_any_size(demo):
    request = demo.value("SELECT max(request) FROM kv_reads")
    about = demo.json("replay", "--about", request)

    async def script(screen):
        assert screen.position == f"clock:{demo.json('state', '--at', 'time:03:05')['clock']}"
        await screen.enter("/", request)
        assert screen.app.stop.point.step.id in [each["id"] for each in about]
        await screen.press("?")
        assert all(binding.does in screen.text for binding in BINDINGS)
        await screen.press("q")
        for size in (200, 60), (20, 5), (1, 1), (80, 24):
            await screen.resize(*size)
            await screen.press("?", "right", "q", "t", "x", "escape", "l", "q")
            assert len(screen.lines) == size[1]
        assert request in screen.text

    drive(demo.home, script, around="time:03:05")


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "replay.md").read_text()
    assert [key for key in ACTIONS if len(key) == 1 and f"`{key}`" not in manual] == []


def test_the_picture_can_be_made_again(tmp_path):
    script = ROOT / "scripts" / "replay-picture"
    subprocess.run([sys.executable, script, tmp_path / "replay.svg"], check=True)
    picture = (tmp_path / "replay.svg").read_text().replace("&#160;", " ")
    assert "node-0/gpu1 (fatal): xid 79" in picture
    assert 'url("http' not in picture


def test_coverage_follows_the_position(tmp_path):
    story = Story()
    story.node("n1")
    story.grant("a", "n1/g0", tenant="ml")
    story.grant("b", "n1/g1", tenant="ml")
    story.grant("lost", tenant="ml")
    story.release("b")
    cli = home_of(tmp_path, [each for each in story.events if each.get("allocation") != "lost"])

    async def script(screen):
        assert "there is no incident: this is the last event" in screen.text
        assert "1 event missing: sched/1#3" in screen.lines[1]
        assert not assert_agrees_with_state(cli, screen)["complete"]
        await screen.press("G", "G")
        assert assert_agrees_with_state(cli, screen)["complete"]

    drive(tmp_path, script)


def test_events_that_share_a_clock_are_each_a_stop_with_one_state(tmp_path):
    story = Story()
    story.fault("n1", by="a")
    story.fault("n2", by="b")
    cli = home_of(tmp_path, [each | {"clock": 1} for each in story.events])

    async def script(screen):
        assert screen.event == "a/1#1"
        assert re.search(r"(?m)^= fault.raised +n2", screen.text)
        assert len(assert_agrees_with_state(cli, screen)["faults"]) == 2
        await screen.press("j")
        assert (screen.event, screen.position) == ("b/1#1", "clock:1")

    drive(tmp_path, script, around="a#1", only=EventFilter(types=["fault"]))


def test_names_stay_text(tmp_path):
    name, escapes = "[bold]x[/] [@click=quit]", "\x1b[2J\x1b]0;x\x07\x1b[1mred\n\u202e"
    story = Story()
    story.node("n1")
    story.grant("a", "n1/g0", job=name, tenant="漢字" * 30)
    story.release("a", escapes, after=story.fault("n1/g0", message=escapes))
    home_of(tmp_path, story.events)

    async def script(screen):
        assert name in screen.text
        for key in "?pwesl":
            await screen.press(key)
            assert not {"\x1b", "\x07", "\u202e"} & set(screen.text)
            assert key == "?" or "\\x1b[2J" in screen.text or name in screen.text
            await screen.press("escape")
        await screen.enter("/", name)
        assert f"Events about {name}" in screen.text
        assert "\\x1b[2J" in screen.text
        assert not {"\x1b", "\x07", "\u202e"} & set(screen.text)

    drive(tmp_path, script, size=(160, 30))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i"], "needs a terminal. Use plain `fabriclog replay`"),
        (["-i", "--format", "json"], "--format are for a list"),
        (["--around", "time:03:14"], "--around says where -i opens"),
    ],
)
def test_a_wrong_call_is_refused(demo, arguments, message):
    result = demo.run("replay", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_textual_is_loaded_only_for_the_screen(demo):
    command = [sys.executable, "-X", "importtime", "-m", "fabriclog", "replay", "--limit", "1"]
    loaded = subprocess.run([*command, *demo.where], capture_output=True, text=True, check=True)
    assert "duckdb" in loaded.stderr
    assert "textual" not in loaded.stderr


@needs_tmux
@pytest.mark.parametrize("environment", [{}, {"NO_COLOR": "1"}], ids=["colour", "none"])
def test_in_a_real_terminal(demo, environment):
    with in_tmux("replay", "-i", "--tz", "Europe/Berlin", *demo.where, **environment) as tmux:
        tmux.press(until="incident 1 of 1")
        assert "2026-03-12 04:13:50 Europe/Berlin" in tmux.lines[0]
        assert bool(tmux.escapes & COLOURS) == (not environment)
        assert_agrees_with_state(demo, tmux)

        # All of it is typed ahead of the screen.
        tmux.press("/", "train-70b", "Enter", until="Events about train-70b")
        assert "xid 79" in tmux.chosen
        assert_agrees_with_state(demo, tmux)
        tmux.press("j", "w", until="1. cause     node-0/gpu1")
        assert "04:13:50+01:00" in tmux.text
        about = demo.json("replay", "--about", "train-70b")
        release = next(each["id"] for each in about if each.get("reason") == "NODE_FAIL")
        tmux.press("q", "t", release, "Enter", until="NODE_FAIL: train-70b")
        assert "released" in tmux.chosen
        assert_agrees_with_state(demo, tmux)
        tmux.press("w", until="Verdict      hardware")
        assert "04:13:50+01:00" in tmux.text
        tmux.press("q", "t", "04:17", "Enter", until="the state at time:04:17[Europe/Berlin]")
        state = assert_agrees_with_state(demo, tmux)
        assert state["clock"] == demo.json("state", "--at", "time:03:17")["clock"]

        position = tmux.position
        tmux.press("s", "q", "q", until="status 0")
        assert [line for line in tmux.lines if line][1:] == [position, "status 0"]


@needs_tmux
def test_in_a_real_terminal_bad_input_is_named_before_the_screen_opens(demo, tmp_path):
    with in_tmux("replay", "-i", *empty_home(tmp_path).where) as tmux:
        tmux.press(until="status 2")
        assert "the log has no events yet" in tmux.text
    with in_tmux("replay", "-i", "--around", "03:14", *demo.where) as tmux:
        tmux.press(until="status 2")
        assert "for a time, write time:03:14" in tmux.text
