"""What holds for every import: stamps, repeats, refusals, and the place among live events."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from fabriclog.producers.importers.registry import installed_formats
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from support.importing import PODS_HEADER, Home, faults, pods, requests

NODES = "sn,cpu_milli,memory_mib,gpu\nn1,1000,1,8\n"
PODS = [("a", 0, 0, 50), ("b", 10, 20, ""), ("c", 30, "", 40), ("d", 35, 36, 37)]
FAULTS = [("n", 1, "start", "GPU"), ("m", 2, "start", "NIC"), ("n", 3, "end", "GPU")]
REQUESTS = [(0, [1, 2]), (7, [1, 3]), (7, [1, 3, 4]), (9, [5])]
TRACES = pytest.mark.parametrize(
    ("write", "records"), [(pods, PODS), (faults, FAULTS), (requests, REQUESTS)]
)
NIGHT = 1_773_000_000


def test_an_import_is_one_closed_epoch_with_rising_clocks(home):
    report = home.load(home.file(pods(*PODS)), home.file(NODES))
    assert (report["read"], report["added"], report["already_had"]) == (5, 11, 0)
    rows = home.rows(
        "SELECT source || '/' || epoch, seq, clock, epoch_us(time), topic, prev, inferred, fact"
        " FROM events ORDER BY seq"
    )
    assert {row[0] for row in rows} == set(report["epochs"])
    last_on_topic, last_clock = {}, 0
    for number, (_, seq, clock, time, topic, prev, inferred, fact) in enumerate(rows, 1):
        assert (seq, clock) == (number, max(time + 1, last_clock + 1))
        assert (prev, inferred, fact is None) == (last_on_topic.get(topic, 0), True, seq == 12)
        last_on_topic[topic], last_clock = seq, clock
    assert all(one[3] <= other[3] for one, other in pairwise(rows))
    assert home.rows(
        "SELECT type, last_on_topic['topology'], last_on_topic['allocations'] FROM control_events"
    ) == [("source.closed", 1, 11)]


def test_at_one_instant_ends_come_first_and_zero_lengths_next(home):
    home.load(home.file(pods(("next", 1, 5, 9), ("flash", 1, 5, 5), ("old", 1, 1, 5))))
    assert home.rows(
        "SELECT allocation, type FROM allocation_events WHERE epoch(time) = 5 ORDER BY clock"
    ) == [
        ("old", "allocation.released"),
        ("flash", "allocation.granted"),
        ("flash", "allocation.released"),
        ("next", "allocation.granted"),
    ]


def test_a_release_cites_the_grant_of_an_earlier_import(home):
    home.load(home.file(pods(("a", 1, 2, ""))))
    assert home.load(home.file(pods(("a", 1, 2, 2))))["added"] == 1
    _, (grant, _), (_, causes) = home.rows(
        "SELECT id, causes FROM allocation_events ORDER BY clock"
    )
    assert causes == [grant]
    assert home.rows("SELECT * FROM allocations") == home.troubles() == []


@TRACES
def test_twice_adds_nothing_and_voided_gives_nothing(home, write, records):
    home.load(home.file(NODES))
    before = home.state()
    first = home.load(home.file(write(*records)))
    once = home.state()
    again = home.load(home.file(write(*records)))
    assert (again["added"], again["already_had"], again["epochs"]) == (0, first["added"], [])
    assert (home.state()["digest"], home.state()["events"]) == (once["digest"], once["events"])

    home.ok("void", *first["epochs"])
    assert home.state()["digest"] == before["digest"] != once["digest"]
    assert home.load(home.file(write(*records)))["added"] == first["added"]
    assert home.state()["digest"] == once["digest"]


@TRACES
@pytest.mark.parametrize("half", [slice(2), slice(2, None)], ids=["first", "second"])
def test_half_and_then_whole_is_one_import(tmp_path, write, records, half):
    whole, parts, together = (Home(tmp_path / name) for name in ("whole", "parts", "together"))
    files = whole.file(write(*records[half])), whole.file(write(*records))
    whole.load(files[1])
    parts.load(files[0])
    parts.load(files[1])
    together.load(*files)
    assert parts.state()["digest"] == together.state()["digest"] == whole.state()["digest"]
    assert parts.state()["complete"]
    assert together.state()["events"] == whole.state()["events"]


def test_folders_packed_files_and_standard_input(home, tmp_path):
    folder = tmp_path / "night"
    (folder / "deep").mkdir(parents=True)
    coloured = f"```csv\n\x1b[1m{pods(*PODS)}```\n"
    (folder / "deep" / "x").write_bytes(gzip.compress(coloured.encode("utf-16")))
    (folder / "LICENSE").write_text("Permission is granted\n")
    (folder / "photo").write_bytes(b"\x89PNG\r\n\x00\xff")
    (folder / ".hidden").write_text(NODES)
    report = home.load(folder, "-", stdin=requests(*REQUESTS))
    assert [(file["format"], file["read"]) for file in report["files"]] == [
        ("alibaba", 4),
        ("mooncake", 4),
    ]
    assert report["skipped"] == [str(folder / "LICENSE"), str(folder / "photo")]
    assert "LICENSE is in none of the formats" in home.refusal(folder / "LICENSE")
    assert "found no file to import" in home.refusal(folder, "--as", "shiviz")


def test_legacy_text_in_a_folder_is_refused_until_its_encoding_is_named(home):
    path = home.file("")
    path.write_bytes(NODES.replace("n1", "nœud").encode("cp1252"))
    assert f"{path}, line 2: the text after 'n' is not UTF-8" in home.refusal(path.parent)
    home.load(path.parent, "--encoding", "cp1252")
    assert home.value("SELECT resource FROM resources") == "nœud"


def test_a_dry_run_counts_and_writes_nothing(home):
    path = home.file(requests(*REQUESTS) + '{"timestamp": 1')
    dry = home.load(path, "--dry-run")
    assert not home.home.exists()
    real = home.load(path)
    counts = ("read", "added", "already_had", "not_understood")
    assert [dry[name] for name in counts] == [real[name] for name in counts] == [4, 8, 0, 1]


def test_the_closing_count_is_readable(home):
    output = home.ok("import", home.file(pods(*PODS)))
    assert "Read 4 records: added 10 events, already had 0, did not understand 0 lines." in output
    assert "fabriclog void alibaba/" in output


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PODS_HEADER + "p,1,1,x,1,,,,0,1,0\n", [], "line 2: field 'num_gpu': must be a whole"),
        (pods(("p", 1, 5, 3)), [], "line 2: field 'deletion_time': 3 is before scheduled_time"),
        (pods(("p" * 2000, 1, 2, 3)), [], "line 2: field 'allocation': must have 1 to 1024"),
        (faults(("n", 1, "paused", "GPU")), [], "line 2: field 'event_type': must be fault_start"),
        (faults(("n", -1, "start", "GPU")), [], "line 2: field 'event_time': -1 is before 1970"),
        (requests((0, [1]), (0, [2**64])), [], "line 2: field 'hash_ids[0]': 1844"),
        ('a {"a":1}\nhello\na {"a":-2}\nbye\n', [], "line 3: field 'clock': must be a JSON"),
        ('a {"a":1,"b":1} x\nb {"a":1,"b":1} y\n', [], "each happened before the other"),
        ('a {"a":1,"\\ud800":1} x\n', [], "line 1: field 'source': is not valid Unicode"),
        ("", [], "is empty"),
        (NODES, ["--as", "mooncake"], "found no JSON objects"),
        (NODES, ["--as", "slurp"], "'slurp' is not a format; there are avro, alibaba"),
        (NODES, ["--tz", "Mars/Olympus"], "'Mars/Olympus' is not a time zone"),
        (NODES, ["--observed-at", "yesterday"], "--observed-at: 'yesterday' is not a time"),
        (NODES, ["--cache-blocks", "0"], "--cache-blocks must be 1 or more"),
        (NODES, ["absent.csv"], "absent.csv: no such file"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_input_is_named_and_no_home_is_made(home, text, options, message):
    good = [] if "--as" in options else [home.file(pods(*PODS))]
    assert message in home.refusal(*good, home.file(text), *options)
    assert not home.home.exists()


def test_one_bad_file_keeps_the_good_ones_out(home):
    home.load(home.file(NODES))
    bad = home.file(pods(("p", 1, "soon", 3)))
    assert f"{bad}, line 2" in home.refusal(home.file(faults(*FAULTS)), bad)
    assert home.state()["events"] == 2


def test_the_zone_applies_to_dates_and_to_the_time_of_observation(home):
    files = home.file(NODES), home.file(pods(("a", "1970-01-02 08:00", "", "")))
    report = home.load(*files, "--tz", "+08:00", "--observed-at", "1970-01-01 09:00", "--epoch", 4)
    assert report["warnings"] == ["--epoch has no effect on alibaba files"]
    assert home.rows("SELECT DISTINCT epoch(time) FROM events ORDER BY 1") == [(3600,), (86400,)]


def live_rounds(*hours):
    """Three sources take turns to announce a round and write in it. One clock is a day ahead."""
    lines = []
    for number, hour in enumerate(hours):
        source, turn = ("wrong", "a", "b")[number % 3], number // 3
        time = NIGHT + hour * 3600 + 86400 * (source == "wrong")
        events = [
            {"type": "round.announced", "round": FIRST_ROUND + number},
            {"type": "note", "message": f"live {hour}"},
        ]
        for step, event in enumerate(events):
            clock = ((FIRST_ROUND + number) << ROUND_BITS) + step
            stamp = {"source": source, "seq": 2 * turn + step + 1, "clock": clock, "time": time}
            lines.append(json.dumps(stamp | event) + "\n")
    return "".join(lines)


def story(home):
    rows = home.rows(
        "SELECT clock, message FROM control_events WHERE type = 'note' UNION ALL"
        " SELECT clock, allocation FROM allocation_events ORDER BY 1"
    )
    return [name for _, name in rows]


@pytest.mark.parametrize("step", [1, -1])
def test_files_land_among_live_events_in_any_order_of_imports(home, step):
    home.ok("append", home.file(live_rounds(0, 1, 2, 3, 4, 5)))
    for hours in [(-0.5, 2.5, 3.5, 30), (0.5, 2.6, 6, 3000)][::step]:
        home.load(home.file(pods(*((f"pod {at}", NIGHT + at * 3600, "", "") for at in hours))))
    home.ok("append", home.file('{"type": "note", "message": "live now"}\n'))
    assert story(home) == [
        *("pod -0.5", "live 0", "pod 0.5", "live 1", "live 2", "pod 2.5", "pod 2.6", "live 3"),
        *("pod 3.5", "live 4", "live 5", "pod 6", "pod 30", "pod 3000", "live now"),
    ]
    names = "SELECT allocation FROM allocation_events ORDER BY clock DESC LIMIT 1"
    assert home.value(names, at=f"time:{NIGHT + 2.55 * 3600}") == "pod 2.5"
    assert home.troubles() == []


def test_files_fall_on_either_side_of_a_real_producer(home):
    home.ok("append", home.file('{"type": "note", "message": "live"}\n'))
    now, hour = datetime.now(UTC), timedelta(hours=1)
    times = {"past": now - hour, "future": now + hour}
    home.load(home.file(pods(*((name, time.isoformat(), "", "") for name, time in times.items()))))
    home.ok("append", home.file('{"type": "note", "message": "later"}\n'))
    assert story(home) == ["past", "live", "future", "later"]


def test_help_names_every_format(home):
    assert all(name in home.ok("import", "--help") for name in installed_formats())
