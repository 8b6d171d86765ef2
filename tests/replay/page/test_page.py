"""The page of the demo's outage, in a browser."""

import re

import pytest

import fabriclog
from support.browser import LAPTOP, PHONE, needs_browser
from support.cli import Cli
from support.page import (
    assert_fits,
    copied,
    exported,
    find,
    go_to,
    open_list,
    position,
    shown,
    stated,
    texts,
)

pytestmark = [needs_browser, pytest.mark.xdist_group("page")]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("page") / "home")
    cli.ok("demo")
    return cli


@pytest.fixture(scope="module")
def file(cli):
    return exported(cli, cli.home.parent)


@pytest.fixture
def page(visit, file):
    with visit(file) as page:
        yield page


def test_the_slider_and_the_keys_show_the_state_at_each_stop(cli, page):
    def check():
        with recorder.at(position(page)) as state:
            assert shown(page) == stated(state)

    with fabriclog.open(cli.home) as recorder:
        for key in ("ArrowLeft", "Shift+ArrowRight", "Shift+ArrowRight"):
            page.keyboard.press(key)
            check()
        last = int(page.get_attribute("#slider", "max"))
        for third in range(4):
            page.fill("#slider", str(last * third // 3))
            check()


def test_shift_goes_to_each_fault_and_grant_and_to_nothing_that_shares_its_clock(cli, page):
    turning = "regexp_matches(type, '^(fault|operator|allocation.(granted|released))')"
    clock = position(page).removeprefix("clock:")
    expected = cli.rows(
        f"SELECT type, 'clock:' || clock FROM events WHERE {turning} AND clock > {clock}"
        " ORDER BY clock, source, epoch, seq LIMIT 25"
    )
    visited = []
    for _ in expected:
        page.keyboard.press("Shift+ArrowRight")
        visited.append((page.text_content("#now strong"), position(page)))
    assert len(expected) > 10
    assert visited == expected


def test_a_failed_gpu_shows_its_holder_without_a_hover(page):
    assert texts(page, ".cell[data-level=failed]") == ["✕" + texts(page, "#holders .badge")[0]]
    assert texts(page, "#holders .job")[0] == "train-70b"
    assert texts(page, "#faults .users") == ["held by train-70b"]
    assert texts(page, ".host[data-level] .label") == ["node-0"]


@pytest.mark.parametrize(
    ("selector", "name", "holder", "told"),
    [
        (".cell[data-level=failed]", "node-0/gpu1", "train-70b", "xid 79"),
        ("[data-host=node-0] .name", "node-0", "train-70b", "train-70b gets 4 GPUs here"),
        ("#shelves [data-key='resource:pool-0']", "pool-0", "train-70b", "train-70b gets"),
        ("#faults .fault", "xid 79: GPU has fallen off the bus", "train-70b", "node-0/gpu1"),
    ],
    ids=["gpu", "host", "pool", "fault"],
)
def test_what_is_picked_shows_its_holders_and_history(page, selector, name, holder, told):
    page.click(selector)
    open_list(page, "#history")
    assert page.text_content("#picked") == name
    assert holder in texts(page, "#its-holders .job")
    assert told in page.text_content("#history")

    page.keyboard.press("Escape")
    assert page.is_hidden("#details")
    assert page.locator(f"{selector}:focus").count() == 1
    page.keyboard.press("Enter")
    assert page.text_content("#picked") == name


def test_a_job_shows_its_hosts_and_how_it_ended(cli, page):
    page.click("#holders .job >> nth=0")
    open_list(page, "#its-places")
    held = cli.json("state", "--at", position(page), "--job", "train-70b", "--limit", 0)
    places = {row["resource"].partition("/")[0] for row in held["allocations"]}
    assert set(texts(page, "#its-places .resource")) == places

    go_to(page, "head")
    open_list(page, "#history")
    assert "NODE_FAIL. Verdict: hardware, from the xid 79 on node-0/gpu1" in page.text_content(
        "#history"
    )


def test_the_keyboard_alone_finds_picks_and_goes(page):
    page.keyboard.press("/")
    page.keyboard.type("node-3/gpu")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.text_content("#picked") == "node-3/gpu1"

    page.keyboard.press("g")
    page.keyboard.type("start\n")
    assert position(page) == "clock:0"
    page.keyboard.press("ArrowRight")
    assert position(page) != "clock:0"

    find(page, "no such host")
    assert "is called “no such host”" in page.text_content("#found")


def test_a_moment_survives_a_reload_and_back_undoes_a_jump(visit, file, page):
    def seen(page):
        return position(page), page.text_content("#event"), texts(page, "#picked")

    first = seen(page)
    page.click("#timeline .link >> nth=2")
    page.click("[data-host=node-1] .name")
    page.keyboard.press("ArrowRight")
    later = seen(page)
    page.wait_for_url(re.compile(f"at={later[0]}&"))
    with visit(file, "#" + copied(page, "#copy-link").partition("#")[2]) as colleagues:
        assert seen(colleagues) == later != first
    page.reload()
    assert seen(page) == later
    page.go_back()
    page.go_back()
    assert seen(page) == first


def test_the_copied_position_and_the_ids_are_taken_by_at_as_they_are(cli, page):
    at = copied(page, "#copy-position")
    assert at == position(page)
    by_clock = cli.json("state", "--at", at)
    assert by_clock["digest"] == cli.json("state", "--at", page.text_content("#event"))["digest"]

    ids = texts(page, "#findings .link")
    assert len(ids) >= 4
    with fabriclog.open(cli.home) as recorder, recorder.at() as state:
        for event in ids:
            found = state.find(event)
            for spelling in (event, found.id):
                go_to(page, spelling)
                assert (position(page), page.text_content("#event")) == (
                    f"clock:{found.clock}",
                    event,
                )
    assert page.locator("#lanes .arrow").count() > 0


def test_a_typed_time_among_skewed_clocks_lands_where_the_command_does(cli, page):
    stops = [int(each) for each in page.evaluate("JSON.parse(data.textContent).clocks")]
    with fabriclog.open(cli.home) as recorder:
        for typed in ("03:05", "03:13:55", "2026-03-12T04:15:30+01:00", "-2m"):
            go_to(page, typed)
            with recorder.at(f"time:{typed}") as state:
                exact = sum(stop <= state.position.clock for stop in stops) - 1
            # The page knows only the events that it lists, about three a second.
            assert abs(int(page.input_value("#slider")) - exact) <= 6


def test_bad_positions_are_named_and_move_nothing(page):
    before = position(page)
    for typed, message in {
        "25:00": "not a time of day",
        "2026-02-30T03:00": "2026-02-30 is not a date",
        "2026-03-13T03:00Z": "outside this page, which runs from 2026-03-12 03:00:00Z",
        "03:12[Europe/Berlin]": "no zones by name",
        "41": "write clock:41 or time:41",
        "clock:4x": "not a clock",
        f"clock:{2**62}": "outside this page",
        "node-0#999999": "does not list the event node-0#999999",
        "node-0#x": "not an event id",
        "checkpoint:a b": "fabriclog state --at 'checkpoint:a b'",
        "yesterday": "not a time or a position",
    }.items():
        go_to(page, typed)
        assert message in page.text_content("#message.problem")
        assert position(page) == before


def test_a_stale_link_says_what_it_cannot_find_and_shows_the_rest(visit, file):
    with visit(file, "#at=start&job=gone&incident=x/1%231&colour=red&%zz") as page:
        message = page.text_content("#message.problem")
        assert position(page) == "clock:0"
    assert "no job named “gone”" in message
    assert "no incident that began with x/1#1" in message
    assert "“colour” is none of" in message


@pytest.mark.parametrize("link", ["#cause .link", "#timeline .link", "#findings .link", "#back"])
def test_going_anywhere_pauses_play(page, link):
    go_to(page, "start")
    page.click("#play")
    page.wait_for_selector("#position:not(:text-is('clock:0'))")
    page.dispatch_event(f"{link} >> nth=0", "click")
    stopped = position(page)
    page.wait_for_timeout(250)
    assert (page.text_content("#play"), position(page)) == ("Play", stopped)


def test_counts_read_as_counts(page):
    assert page.text_content("#blast summary") == "3 links, 1 GPU"


@pytest.mark.parametrize("width", [PHONE, 700, LAPTOP, 1200])
def test_it_fits_the_screen(visit, file, width):
    with visit(file, "#resource=node-0", width=width) as page:
        assert_fits(page)


def test_it_is_drawn_again_when_the_window_narrows(page):
    page.set_viewport_size({"width": PHONE, "height": 844})
    page.wait_for_function(f"() => lanes.firstChild.clientWidth < {PHONE}")
    assert_fits(page)
