"""A storm of link flaps is one fault with a count, however its lines reach the log."""

import json

import pytest

from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.kernel import storms
from fabriclog.producers.importers.kernel.stream import KernelStream
from fabriclog.producers.importers.options import read_options
from support.kernel_logs import NIC, journal

SPANS = """
SELECT epoch(from_time)::BIGINT - 1000000, epoch(to_time)::BIGINT - 1000000, attrs['count']::BIGINT
FROM fault_history ORDER BY from_clock
"""
FIRST_TEN = [(10 * n, 10 * n + 3, 1) for n in range(10)]


def flaps(count, start=0, every=10):
    """The link is down for three seconds each time."""
    seconds = range(start, start + count * every, every)
    steps = ((at + after, state) for at in seconds for after, state in ((0, "down"), (3, "up")))
    return [journal(at, f"{NIC} ib0: Link {state}") for at, state in steps]


def load(home, *files):
    return home.load(*(home.file("".join(lines)) for lines in files))["added"]


def test_all_but_the_first_ten_are_one_fault_and_every_down_is_counted(home):
    assert load(home, flaps(5000)) < 40
    assert home.rows(SPANS) == [*FIRST_TEN, (100, 49_993, 4990)]
    [finding] = home.json("findings", "--kind", "link_flap")
    assert "it went down 5,000 times in 13.9 h" in finding["message"]
    [link] = home.json("report", "reliability.flapping_links")["reliability"]["flapping_links"]
    assert link["downs"] == 5000
    assert load(home, flaps(5000)) == load(home, flaps(100, start=2000)) == 0


def test_flaps_with_calm_between_them_stay_apart(home):
    load(home, flaps(30, every=100))
    assert len(home.rows(SPANS)) == 30


def test_a_link_that_ends_down_stays_down_until_a_later_file_says_otherwise(home):
    *lines, up = flaps(50)
    load(home, lines)
    assert home.rows(SPANS)[-1] == (100, None, 40)
    load(home, [up])
    assert home.rows(SPANS)[-1] == (100, 493, 40)


def test_a_calm_minute_ends_it(home):
    load(home, flaps(20) + flaps(2, start=1000))
    assert home.rows(SPANS)[10:] == [(100, 193, 10), (1000, 1003, 1), (1010, 1013, 1)]


def test_overlapping_files_count_each_down_once(home):
    load(home, flaps(60), flaps(70, start=300))
    assert sum(count for *_, count in home.rows(SPANS)) == 100
    assert home.rows("FROM faults") == []


def test_a_file_that_was_imported_flap_by_flap_adds_nothing(home, monkeypatch):
    with monkeypatch.context() as unfolded:
        unfolded.setattr(storms, "_FLAPS_KEPT_APART", 10**9)
        load(home, flaps(40))
    assert (load(home, flaps(40)), len(home.rows(SPANS))) == (0, 40)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_collector_counts_them_and_clears_it_once_it_is_calm(restarts):
    def stream(saved=None):
        return KernelStream(Input("journal", iter(()), read_options()), saved)

    faults, drafts = stream(), []
    for number, line in enumerate(flaps(200)):
        drafts += faults.feed(line) + faults.expire()
        if restarts and number > 25 and number % 7 == 0:
            faults = stream(json.loads(json.dumps(faults.saved())))
    assert faults.expire((1_000_000 + 2000) * 10**6) == []
    drafts += faults.expire((1_000_000 + 2100) * 10**6)

    *_, raised, cleared = [one.event for one in drafts if one.event["type"].startswith("fault.")]
    assert (raised["attrs"]["count"], raised["attrs"]["storm"]) == ("190", "true")
    assert (cleared["type"], cleared["time"]) == ("fault.cleared", (1_000_000 + 1993) * 10**6)
    assert faults.saved() == [] and len({one.fact for one in drafts}) < 45
