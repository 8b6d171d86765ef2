"""The exported page, in a browser."""

import re

import pytest

import fabriclog
from support.browser import needs_browser, opened
from support.cli import Cli
from support.events import event, gpu
from support.stories import Story

pytestmark = [needs_browser, pytest.mark.xdist_group("page")]


def exported(cli, folder):
    cli.ok("export", "html", "--output", folder / "page.html")
    return folder / "page.html"


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    cli = Cli(folder / "home")
    cli.ok("demo")
    return cli, exported(cli, folder)


def position(page):
    return page.text_content("#position").removeprefix("--at ")


def shown(page):
    names = ("gpus", "allocations", "faults", "kv", "events")
    texts = (page.text_content(f"[data-total={name}]").replace(",", "") for name in names)
    return (
        [float(re.search(r"[0-9.]+", text)[0]) for text in texts],
        sorted(page.locator("#holders .job").all_text_contents()),
        sorted(page.locator("#faults .resource").all_text_contents()),
    )


def stated(recorder, at):
    with recorder.at(at) as state:
        [totals] = state.sql(
            "SELECT coalesce(sum(gpu_milli), 0) / 1000 AS gpus, count(DISTINCT allocation) AS held,"
            " (SELECT count(*) FROM faults) AS faults, (SELECT count(*) FROM kv_blocks) AS kv"
            " FROM allocations"
        ).to_pylist()
        return (
            [*totals.values(), state.events],
            state.sql("SELECT DISTINCT job FROM allocations ORDER BY 1")[0].to_pylist(),
            state.sql("SELECT resource FROM faults ORDER BY 1")[0].to_pylist(),
        )


def test_the_slider_and_the_keys_show_the_state_at_each_stop(outage):
    cli, file = outage
    with opened(file) as page, fabriclog.open(cli.home) as recorder:
        assert page.locator("#map .cell.fatal").count() == 1
        visited = []
        for key in ("ArrowLeft", "ArrowRight", *["Shift+ArrowRight"] * 3):
            page.keyboard.press(key)
            visited.append(int(position(page).removeprefix("clock:")))
            assert shown(page) == stated(recorder, position(page))
        assert visited == sorted(set(visited))
        last = int(page.get_attribute("#slider", "max"))
        for eighth in range(9):
            page.fill("#slider", str(last * eighth // 8))
            assert shown(page) == stated(recorder, position(page))
        assert shown(page)[0][-1] == cli.json("state", "--at", position(page))["events"]


def test_a_finding_jumps_to_its_evidence(outage):
    with opened(outage[1]) as page:
        link = page.locator("#findings button").last
        link.click()
        assert page.get_attribute("#event", "title") == link.get_attribute("title")
        assert page.locator("#lanes .arrow").count() > 0


def test_clocks_above_what_a_double_holds_stay_exact(tmp_path):
    story = Story()
    story.grant("a", "g")
    story.release("a")
    cli = Cli(tmp_path / "home")
    cli.append(*({**event, "clock": 2**60 + event["clock"]} for event in story.events))
    with opened(exported(cli, tmp_path)) as page:
        page.fill("#slider", "1")
        assert (position(page), shown(page)[1]) == (f"clock:{2**60 + 1}", ["a-job"])
        page.keyboard.press("ArrowRight")
        assert (position(page), shown(page)[1]) == (f"clock:{2**60 + 2}", [])


def test_two_thousand_gpus_fit_in_the_page(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.ok("simulate", "pdu", "--nodes", 500)
    file = exported(cli, tmp_path)
    assert file.stat().st_size < 10_000_000
    with opened(file) as page:
        assert page.locator("#map .host .cell").count() == 2000
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_claims_with_and_without_a_place_keep_their_resources(tmp_path):
    cli = Cli(tmp_path / "home")
    claims = [{"resource": "z", "gpu_milli": 1000}, {"gpu_milli": 500}]
    cli.append(
        gpu("s#1@1", "a"), event("s#2@2", "allocation.granted", allocation="j", claims=claims)
    )
    with opened(exported(cli, tmp_path)) as page:
        page.fill("#slider", page.get_attribute("#slider", "max"))
        assert page.text_content("[data-total=gpus]") == "1.5 GPUs held"
        assert page.get_attribute("#map .cell.held", "title") == "z\nheld by j"
