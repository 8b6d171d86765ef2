"""The page of small histories that each have something unusual."""

import itertools
import subprocess

import pytest

from fabriclog.replay.exports.page import export
from fabriclog.replay.exports.page.budgets import Budget
from fabriclog.replay.exports.page.times import never_falling
from support.browser import PHONE, needs_browser
from support.cli import Cli
from support.events import event
from support.page import (
    assert_fits,
    copied,
    exported,
    find,
    go_to,
    levels,
    open_list,
    position,
    shares,
    shown,
    texts,
)
from support.stories import Story

pytestmark = [needs_browser, pytest.mark.xdist_group("page of stories")]

HOUR = 3600
HOSTILE = "-x'; echo $(id) `id` \x1b[2J\n<b>&a=b#%41+ ☃" + "long" * 40


def recorded(story, folder):
    cli = Cli(folder / "home")
    cli.append(*story.events)
    return cli


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    """One cluster with many things going on, and the events at which to look."""
    story, at = Story(), {}
    story.declare("switch", "spine", *(f"leaf{n}" for n in range(60)))
    story.declare("pdu", "pdu")
    for number, host in enumerate(("cut", "nic", "swap", "dark", "counted")):
        story.node(host, domains=["pdu"] if host == "dark" else [])
        story.link(host, f"leaf{59 - number}")
        story.link(f"leaf{59 - number}", "spine")
    story.declare("nic", "nic/mlx0", parent="nic")
    story.declare("gpu", "GPU-aa", parent="swap", gpu_milli=1000, aliases=["swap/gpu9"])
    story.grant("a", "cut/g0", "nic/g0")
    story.grant("b", "dark/g0", job=HOSTILE)
    story.grant("c", "counted")
    story.grant("nowhere", claims=[{"gpu_milli": 500}])
    at["sound"] = story.grant("d", "swap/gpu9")
    at["leaf"] = story.fault("leaf59")
    story.clear("leaf59")
    at["nic"] = story.fault("nic/mlx0", severity="degraded", kind="link_down")
    story.clear("nic/mlx0")
    at["pdu"] = story.fault("pdu")
    story.clear("pdu")
    at["counted"] = story.fault("counted/g1", kind="xid", code="79")
    story.clear("counted/g1")
    story.emit("resource.retired", "inventory", resource="GPU-aa")
    story.declare("gpu", "GPU-bb", parent="swap", gpu_milli=1000, aliases=["swap/gpu9"])
    at["drain"] = story.emit("operator.acted", action="drain", resource="swap", message="upgrade")
    at["imported"] = story.fault("swap/g0", by="kernel", kind="xid", code="79", inferred=True)
    at["resumed"] = story.emit("operator.acted", action="resume", resource="swap")
    folder = tmp_path_factory.mktemp("oddities")
    cli = recorded(story, folder)
    return cli, exported(cli, folder), at


def test_each_kind_of_fault_reaches_what_the_model_says(visit, oddities):
    _, file, at = oddities
    with visit(file) as page:
        for name, hosts, users in (
            ("sound", {}, []),
            ("leaf", {"cut": "cut off"}, ["needed by a-job"]),
            ("nic", {"nic": "degraded"}, ["affects a-job"]),
            ("pdu", {"dark": "failed"}, [f"needed by {HOSTILE}"]),
            ("counted", {"counted": "part failed"}, ["perhaps held by c-job"]),
            ("drain", {"swap": "out of service"}, []),
            ("imported", {"swap": "part failed"}, ["no job holds it"]),
            ("resumed", {}, []),
        ):
            go_to(page, at[name])
            assert (levels(page), texts(page, "#faults .users")) == (hosts, users), name
        assert "Never cleared, but evidently mended" in page.text_content("#faults")


def test_the_gpus_drawn_as_lost_are_those_that_state_counts(visit, oddities):
    cli, file, at = oddities
    with visit(file) as page:
        for name in ("leaf", "pdu"):
            go_to(page, at[name])
            lost = page.locator(".cell:is([data-level=failed], [data-level='cut off'])").count()
            assert 1000 * lost == cli.json("state", "--at", at[name])["totals"]["gpu_milli_faulted"]


def test_a_count_of_gpus_is_drawn_on_none_of_them_and_a_claim_with_no_place_counts(visit, oddities):
    with visit(oddities[1]) as page:
        go_to(page, oddities[2]["counted"])
        assert page.locator("[data-host=counted] .cell").count() == 0
        assert shares(page) == {("counted", "c-job"): 1000}
        assert page.text_content("[data-total=gpus]") == "5.5 GPUs held"


def test_a_gpu_that_was_swapped_is_another_part(visit, oddities):
    def held_on_swap():
        cells = page.locator("[data-host=swap] .cell.held:not(.absent)").all()
        return [cell.get_attribute("data-key") for cell in cells]

    with visit(oddities[1]) as page:
        go_to(page, oddities[2]["sound"])
        assert held_on_swap() == ["resource:GPU-aa"]
        assert page.locator("[data-key='resource:GPU-bb'].absent").count() == 1
        go_to(page, "head")
        assert held_on_swap() == ["resource:GPU-bb"]
        assert page.locator("[data-key='resource:GPU-aa'].absent").count() == 1


def test_of_many_switches_a_failed_one_shows_and_all_can_be_listed(visit, oddities):
    switches = ".shelf:has-text('61 switches')"
    with visit(oddities[1]) as page:
        go_to(page, oddities[2]["leaf"])
        assert texts(page, f"{switches} .chip")[0] == "✕ leaf59"
        open_list(page, switches)
        assert page.locator(f"{switches} .chip").count() == 61


def test_a_name_stays_text_in_a_link_and_in_a_command(visit, oddities):
    cli, file, _ = oddities
    with visit(file, "#at=head", width=PHONE) as page:
        find(page, "echo $(id)")
        page.reload()
        assert page.text_content("#picked") == HOSTILE
        assert_fits(page)
        command = copied(page, "#details .command button >> nth=0")
    assert "\x1b" not in command
    script = f"fabriclog() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert words.decode().split("\0") == ["why", "--", HOSTILE, ""]
    assert cli.run("why", "--", HOSTILE).exit_code == 0


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """A host that died long ago, and then one that flaps, under 40 jobs."""
    story, day = Story(), 20_000 * 24 * HOUR
    for host in ("old", "new"):
        story.node(host, 40)
    story.grant("big", *(f"old/g{n}" for n in range(40)), time=day - 100 * HOUR)
    story.release("big", after=story.fault("old", time=day - 96 * HOUR), time=day - 96 * HOUR)
    story.emit("job.progressed", job="other", step=1, time=day)
    for number in range(40):
        story.grant(f"a{number}", f"new/g{number}", time=day + HOUR + number)
    raised = story.fault("new", time=day + 2 * HOUR)
    for number in range(40):
        story.release(f"a{number}", after=raised, time=day + 2 * HOUR + number)
    return recorded(story, tmp_path_factory.mktemp("days"))


def test_a_window_opens_at_its_own_incident_and_all_its_lists_open(visit, days, tmp_path):
    with visit(exported(days, tmp_path, "--from", "time:00:30")) as page:
        assert page.text_content("#title") == "Incident at new"
        assert levels(page) == {"old": "failed", "new": "failed"}
        for name, length in (("#holders", 40), ("#blast ul", 40), ("#timeline", 41)):
            assert page.text_content(f"{name} > .more") == f"Show all {length}"
            open_list(page, name)
            assert page.locator(f"{name} > li:not(.more)").count() == length
        go_to(page, "00:10")
        assert "outside this page" in page.text_content("#message")


def test_a_quiet_window_has_no_headline_from_before_it(visit, days, tmp_path):
    file = exported(days, tmp_path, "--from", "time:00:30", "--to", "time:01:30")
    with visit(file) as page:
        assert page.text_content("#title") == "Cluster replay"
        assert page.text_content("#subtitle") == "No incident is on record in this window."
        assert texts(page, "#faults .resource") == ["old"]


def test_a_page_that_must_shrink_is_compressed_and_says_what_it_lacks(
    visit, days, tmp_path, monkeypatch
):
    small = Budget(stops=4, incidents=1, lines=3, keeps_brief_spans=False, keeps_aliases=False)
    monkeypatch.setattr(export, "BUDGETS", [small])
    plain = exported(days, tmp_path, name="plain.html")
    monkeypatch.setattr(export, "BYTES_MAX", plain.stat().st_size - 1)
    file = exported(days, tmp_path)
    assert file.stat().st_size < plain.stat().st_size
    with visit(file, "#resource=new") as page:
        assert "1 more did not fit in this page" in page.text_content("#incidents .more")
        assert "38 more did not fit in this page" in page.text_content("#timeline .more")
        assert shown(page)[0]["gpus"] == 40


def test_clocks_above_what_a_double_holds_stay_exact(visit, tmp_path):
    cli, claims = Cli(tmp_path / "home"), [{"resource": "g", "gpu_milli": 1000}]
    cli.append(
        event(f"s#1@{2**60 + 1}", "allocation.granted", allocation="a", claims=claims),
        event(f"s#2@{2**60 + 2}", "allocation.released", allocation="a"),
    )
    with visit(exported(cli, tmp_path), f"#at=clock:{2**60 + 1}") as page:
        assert (position(page), shown(page)[1]) == (f"clock:{2**60 + 1}", {"a": "1 GPU"})
        page.keyboard.press("ArrowRight")
        assert (position(page), shown(page)[1]) == (f"clock:{2**60 + 2}", {})
        go_to(page, "03:00")
        assert "No event of this page has a time" in page.text_content("#message")


def test_two_thousand_named_gpus_each_have_a_cell(visit, tmp_path):
    cli = Cli(tmp_path / "home")
    cli.ok("simulate", "pdu", "--nodes", 500)
    file = exported(cli, tmp_path)
    assert file.stat().st_size < 10_000_000
    with visit(file) as page:
        assert page.locator("#map .host .cell").count() == 2000
        frame, hit = (
            page.locator(each).first.bounding_box() for each in ("#map", ".host.of-incident")
        )
        assert frame["y"] <= hit["y"] < frame["y"] + frame["height"]
        assert_fits(page)


def test_the_times_of_the_stops_are_the_nearest_that_never_fall():
    def distance(fitted, values):
        return sum(abs(a - b) for a, b in zip(fitted, values, strict=True))

    rising = list(itertools.combinations_with_replacement(range(4), 5))
    for values in itertools.product(range(4), repeat=5):
        fitted = never_falling(list(values))
        assert fitted == sorted(fitted)
        assert distance(fitted, values) == min(distance(each, values) for each in rising)
