"""Aliases are resolved when a question is asked, and hold over spans."""

import pytest

import fabriclog
from fabriclog.replay.cluster.names import find_resource
from support.events import add, event, gpu, grant, release, rows

OLD, NEW = (f"GPU-{digit * 8}-0000-0000-0000-{digit * 12}" for digit in "ab")
ADDRESS = "n1/0000:3b:00"


@pytest.fixture
def swapped(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        add(
            recorder,
            gpu("s#1@1", "n1/gpu0", parent="n1", domains=["pdu"]),
            grant("s#2@2", "a", "n1/gpu0"),
            event("s#3@3", "fault.raised", fault="early", resource=ADDRESS),
            gpu("s#4@4", OLD, aliases=[ADDRESS, "n1/gpu0"]),
            gpu("s#5@10", NEW, aliases=[ADDRESS, "n1/gpu0"]),
            event("s#6@11", "fault.raised", fault="late", resource=ADDRESS),
            release("s#7@12", "a"),
        )
        yield recorder


def test_a_slot_names_the_part_that_was_in_it(swapped):
    assert rows(swapped, "SELECT fault, resource FROM resolved_fault_history ORDER BY 1") == [
        ("early", OLD),
        ("late", NEW),
    ]
    claims = "SELECT resource, from_clock, to_clock FROM resolved_allocation_history ORDER BY 2"
    assert rows(swapped, claims) == [(OLD, 2, 10), (NEW, 10, 12)]


def test_declarations_of_one_part_merge(swapped):
    query = "SELECT resource, parent, domains, gpu_milli FROM resolved_resources_at(5)"
    assert rows(swapped, query) == [(OLD, "n1", ["pdu"], 1000)]


@pytest.mark.parametrize(
    "typed", [ADDRESS, "N1/00000000:3B:00.0", "n1/0000:3b:00.0", "PCI:0000:3b:00", "n1/gpu0"]
)
def test_any_spelling_finds_the_part(swapped, typed):
    with swapped.at() as state:
        assert find_resource(state.snapshot, typed) == NEW
        assert find_resource(state.snapshot, typed, 9) == OLD
        assert find_resource(state.snapshot, "n2") is None
