"""The page of the simulator's night on 2,048 GPUs, held against the commands."""

import pytest

import fabriclog
from support.browser import DESKTOP, LAPTOP, PHONE, needs_browser
from support.cli import Cli
from support.page import (
    assert_fits,
    exported,
    find,
    go_to,
    levels,
    open_list,
    position,
    shares,
    shown,
    stated,
    texts,
)

pytestmark = [needs_browser, pytest.mark.xdist_group("page of a night")]

HELD = """
SELECT host, coalesce(job, allocation), sum(gpu_milli)::BIGINT
FROM resolved_allocation_history JOIN resource_hosts USING (resource)
WHERE to_clock IS NULL AND gpu_milli > 0 GROUP BY ALL
"""
TROUBLED = """
SELECT DISTINCT host FROM resource_hosts JOIN (
    SELECT resource FROM resolved_fault_history WHERE to_clock IS NULL AND severity IN ('fatal', 'degraded')
    UNION SELECT resource FROM cordons WHERE to_clock IS NULL
) USING (resource)
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    cli = Cli(folder / "home")
    cli.ok("simulate", "night", "--output", folder / "files")
    cli.ok("import", folder / "files", "--tz", "UTC")
    return cli


@pytest.fixture(scope="module")
def file(cli):
    return exported(cli, cli.home.parent)


@pytest.fixture(scope="module")
def head(cli):
    with fabriclog.open(cli.home) as recorder, recorder.at() as state:
        yield state


@pytest.fixture
def page(visit, file):
    with visit(file) as page:
        yield page


def rows(state, query):
    return [tuple(row.values()) for row in state.sql(query).to_pylist()]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_it_agrees_with_state_at_sampled_positions(visit, file, head, width):
    sevenths = (1, 3, 5, 7) if width == DESKTOP else (2, 6)
    with visit(file, width=width) as page:
        page.evaluate(
            "document.querySelectorAll('.fold[aria-expanded=false]').forEach((b) => b.click())"
        )
        last = int(page.get_attribute("#slider", "max"))
        for seventh in sevenths:
            page.fill("#slider", str(last * seventh // 7))
            with head.at(position(page)) as state:
                assert shown(page) == stated(state)
                assert shares(page) == {(host, job): n for host, job, n in rows(state, HELD)}
                out = rows(state, "SELECT resource FROM cordons WHERE to_clock IS NULL")
                troubled = {host for (host,) in rows(state, TROUBLED)}
            drawn = levels(page)
            assert {host for (host,) in out} <= drawn.keys()
            # A detector can find a host degraded while none of its faults is open.
            assert {host for host in drawn if drawn[host] != "degraded"} <= troubled


def test_every_host_has_its_name_and_every_switch_is_there(page, head):
    assert texts(page, ".host .label") == [f"gpu{number:03}" for number in range(1, 257)]
    assert page.locator(".host.absent").count() == 0
    switches = rows(head, "SELECT resource FROM resources WHERE kind = 'switch' AND parent IS NULL")
    assert page.locator("#shelves .chip").count() == len(switches) > 10


def test_a_typed_time_has_the_state_that_the_command_gives(page, head):
    for typed in ("01:31", "2026-03-12 03:28:40.290624Z", "time:-90m"):
        go_to(page, typed)
        asked = "time:" + typed.removeprefix("time:").replace(" ", "T")
        with head.at(asked) as exact, head.at(position(page)) as found:
            assert found.digest == exact.digest


def test_it_lists_the_incidents_of_the_command_and_moves_between_them(page, head):
    listed = head.incidents().incidents
    assert page.text_content("#title") == f"Incident at {listed[0].first_cause.place}"
    open_list(page, "#incidents")
    assert texts(page, "#incidents .where") == [each.first_cause.place for each in listed]

    in_order = sorted(listed, key=lambda each: each.first_cause.clock)
    page.click(f"#incidents .incident >> nth={listed.index(in_order[0])}")
    assert page.is_disabled("#earlier")
    longest = sorted(listed, key=lambda each: -len(each.timeline))[:5]
    for incident in in_order:
        assert page.title() == f"Incident at {incident.first_cause.place}"
        if incident in longest:
            open_list(page, "#timeline")
            open_list(page, "#blast ul")
            assert page.locator("#timeline > :not(.more)").count() == len(incident.timeline)
            hit = {*incident.impact.jobs, *incident.impact.degraded_jobs}
            assert set(texts(page, "#blast .job")) == hit
        page.keyboard.press("]")
    assert page.is_disabled("#later")
    title = page.text_content("#title")
    page.keyboard.press("[")
    page.keyboard.press("]")
    page.reload()
    assert page.text_content("#title") == title


def test_a_hosts_history_has_all_the_faults_and_grants_of_the_command(page, head):
    host = head.incidents().incidents[0].first_cause.host
    # The command also lists one fault of another host, which stands for the failure of their switch.
    entries = [each for each in head.history(host).entries if (each.place or host).startswith(host)]
    go_to(page, "head")
    find(page, host)
    open_list(page, "#history")
    lines = texts(page, "#history > li > div")

    def count(kind):
        return sum(entry.repeats for entry in entries if entry.type == kind)

    assert sum(" gets " in line for line in lines) == count("allocation.granted") > 0
    assert page.locator("#history .fault").count() == count("fault.raised") > 0


def test_a_severity_has_one_colour(page):
    def colour(selector, of):
        return page.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{of}")

    open_list(page, "#faults")
    fatal, degraded = (
        colour(f"#faults .severity.{each}", "color") for each in ("fatal", "degraded")
    )
    assert colour(".plot .series.fatal", "stroke") == fatal
    assert colour(".host[data-level=failed]", "backgroundColor") == fatal
    assert colour(".plot .series.degraded", "stroke") == degraded
    red, green, blue = map(int, fatal[4:-1].split(","))
    assert red > 2 * max(green, blue)


@pytest.mark.parametrize("width", [PHONE, LAPTOP, DESKTOP])
def test_it_fits_the_screen_with_its_lists_open(visit, file, width):
    with visit(file, width=width) as page:
        assert page.locator(".host.of-incident").is_visible()
        for name in ("#incidents", "#faults", "#holders"):
            open_list(page, name)
        page.click(".host.of-incident")
        assert_fits(page)
        card = page.locator("#picked").bounding_box()
        assert 0 <= card["y"] < 844 - card["height"]
        page.click("#details >> text=Close")
