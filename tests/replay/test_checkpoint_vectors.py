"""Checkpoints that list only the epochs that changed since an earlier one."""

import json

import pytest

import fabriclog
from fabriclog.replay.cuts import checkpoint_vectors
from fabriclog.replay.cuts.checkpoints import marking_events
from support.events import add, event, grant, note, rows
from support.release_code import Release
from support.reporting import needs_old_duckdb, plain_client

LISTED = """
SELECT name, sum(len(vector))::INTEGER, any_value(attrs['base']) IS NOT NULL FROM control_events
WHERE type = 'checkpoint.marked' GROUP BY name ORDER BY min(clock)
"""


def from_600_epochs(seq):
    """Their sources have the characters that also divide an id."""
    stamps = (f"s/{number + 2}#{seq}@{seq * 600 - number}" for number in range(600))
    return (note(stamp) | {"source": f"a/b#{number % 7}"} for number, stamp in enumerate(stamps))


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        add(recorder, *from_600_epochs(1))
        recorder.create_checkpoint("whole")
        yield recorder


def test_a_later_one_lists_its_changes_and_reads_as_if_it_listed_all(recorder):
    frontiers = {}
    for seq in (1, 2):
        add(recorder, grant(f"s#{seq}@{1000 + seq}", f"a{seq}", "g"))
        frontiers[f"day {seq}"] = rows(recorder, "SELECT source, epoch, last_seq FROM sources")
        recorder.create_checkpoint(f"day {seq}")

    # Each lists s, and the epoch that wrote the one before it.
    assert rows(recorder, LISTED) == [("whole", 600, False), ("day 1", 2, True), ("day 2", 2, True)]
    in_view = dict(rows(recorder, "SELECT name, vector FROM checkpoints"))
    listed = {each.name: each for each in recorder.checkpoints()}
    assert all(check.ok for check in recorder.verify())
    assert rows(recorder, "SELECT allocation FROM allocations", "checkpoint:day 1") == [("a1",)]
    recorder.close()
    for name, frontier in frontiers.items():
        assert in_view[name] == ["{}/{}#{}".format(*each) for each in sorted(frontier)]
        assert listed[name].cut.vector == {(source, epoch): seq for source, epoch, seq in frontier}


@needs_old_duckdb
def test_duckdb_1_gives_the_whole_vector_too(recorder):
    recorder.create_checkpoint("changes")
    query = "SELECT len(vector) AS epochs FROM checkpoints ORDER BY clock"

    assert plain_client(recorder.home, [query], old=True) == [[{"epochs": 600}, {"epochs": 601}]]


def test_it_lists_all_again_where_a_base_would_be_wrong_or_too_deep(recorder, monkeypatch):
    monkeypatch.setattr(checkpoint_vectors, "_LAYERS_MAX", 2)
    assert recorder.create_checkpoint("earlier", "clock:550").events == 550
    for name in ("on it", "too deep"):
        recorder.create_checkpoint(name)
    monkeypatch.undo()
    for seq, name in ((2, "all changed"), (3, "all changed again")):
        add(recorder, *from_600_epochs(seq))
        recorder.create_checkpoint(name)

    with_a_base = [name for name, _, has_base in rows(recorder, LISTED) if has_base]
    assert with_a_base == ["on it", "all changed"]
    assert all(recorder.verify_checkpoint(each.name).ok for each in recorder.checkpoints())


def test_one_whose_base_is_missing_or_in_a_circle_is_not_listed(recorder):
    with recorder.at() as state:
        [mark] = marking_events(state.snapshot, "")

    def marked(seq, name, base):
        fields = mark | {"name": name, "attrs": {"base": base}}
        return event(f"m#{seq}@{seq}", fields.pop("type"), **fields)

    add(recorder, marked(1, "orphan", "gone/1#1"), marked(2, "x", "m/1#3"), marked(3, "y", "m/1#2"))
    add(recorder, marked(4, "sound", mark["attrs"]["base"]))

    assert {each.name for each in recorder.checkpoints()} == {"whole", "sound"}


def test_the_release_does_not_take_the_changes_for_the_whole(recorder, tmp_path):
    recorder.create_checkpoint("changes")
    fabriclog.copy_log(recorder.home, tmp_path / "copy")
    (folder := tmp_path / "release").mkdir()
    script = """
        import json
        with fabriclog.open(args[0]) as recorder:
            names = [each.name for each in recorder.checkpoints()]
        open(args[1], "w").write(json.dumps(names))
    """

    Release(folder).run(script, tmp_path / "copy", tmp_path / "names")

    assert json.loads((tmp_path / "names").read_text()) == ["whole"]
