"""The page of a night that the simulator did not write, whose kernel logs name few of its GPUs."""

import pytest

from support.browser import PHONE, needs_browser
from support.cli import Cli
from support.page import assert_fits, exported, find, go_to, levels, shares, texts
from support.paths import SHARED
from support.shared import needs_shared

pytestmark = [needs_browser, needs_shared, pytest.mark.xdist_group("page of a bad night")]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder, case = tmp_path_factory.mktemp("bad"), SHARED / "cases" / "answers" / "bad-night"
    names = ("sacct.txt", "events.txt", "kern.log", "topology.conf")
    cli = Cli(folder / "home")
    cli.ok("import", *(case / name for name in names), "--tz", "UTC")
    return exported(cli, folder)


def test_a_gpu_goes_by_its_host_and_is_found_by_its_uuid(visit, file):
    with visit(file) as page:
        assert page.text_content("#title") == "Incident at gpu117/0000:91:00"
        assert "GPU-b6c3" not in page.inner_text("body")
        assert len(texts(page, ".host .label")) == 250
        assert page.locator(".host.absent").count() == 0
        assert levels(page) == {"gpu117": "part failed", "gpu250": "failed"}
        find(page, "gpu-b6c3b2be")
        assert page.text_content("#picked") == "gpu117/0000:91:00"
        assert texts(page, "#its-holders .job") == ["4411"]


def test_a_leaf_that_reboots_marks_its_hosts_and_names_their_job(visit, file):
    with visit(file, "#at=01:31", width=PHONE) as page:
        assert page.text_content("#title") == "Incident at leaf06"
        assert levels(page) == {f"gpu{number}": "degraded" for number in range(161, 193)}
        assert set(texts(page, ".chip[data-level]")) == {"! leaf06"}
        assert texts(page, "#inferred .users") == ["needed by 4420"]
        assert texts(page, "#blast .job") == texts(page, "#holders .job")[:1] == ["4420"]
        assert_fits(page)
        go_to(page, "01:36")
        assert levels(page) == {}


def test_a_dead_gpu_on_a_shared_host_is_given_to_none_of_its_jobs(visit, file):
    with visit(file, "#at=04:50:05") as page:
        on_host = {job: milli for (host, job), milli in shares(page).items() if host == "gpu200"}
        assert on_host == {"4430": 1000, "4431": 2000, "4432": 4000}
        assert texts(page, "#faults .users")[0] == "perhaps held by 443044314432"
