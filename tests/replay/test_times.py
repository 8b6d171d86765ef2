"""Times as people type them, the end of a log in time, and events that are added afterwards."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import fabriclog
from fabriclog.producers.append.append_lines import append_lines
from fabriclog.replay.cuts.wall_time import last_recorded_time
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from fabriclog.schemas.times import read_zone, to_naive_utc
from fabriclog.schemas.typed_times import read_typed_time, with_zone
from support.cli import Cli
from support.events import add, event, note

MIDNIGHT = datetime(2025, 12, 24)
HOURS = range(7)
END = MIDNIGHT + timedelta(hours=6)
NEXT_DAY = 33
YEAR = 365 * 24
POSITIONS = ["time:2025-12-23", "time:00:00", "time:03:12", "time:05:59", "time:-90m", "time:-0s"]


def typed(text, end=END):
    return str(to_naive_utc(read_typed_time(text, lambda: end)))


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("03:12", "2025-12-24 03:12:00"),
        ("3:12", "2025-12-24 03:12:00"),
        ("3:12:45.5", "2025-12-24 03:12:45.500000"),
        ("06:00", "2025-12-24 06:00:00"),
        ("06:00:01", "2025-12-23 06:00:01"),
        ("03:12z", "2025-12-24 03:12:00"),
        ("03:12 UTC", "2025-12-24 03:12:00"),
        ("03:12+05:30", "2025-12-23 21:42:00"),
        ("21:00-08:00", "2025-12-24 05:00:00"),
        ("06:30[Europe/Berlin]", "2025-12-24 05:30:00"),
        ("03:12Z[Europe/Berlin]", "2025-12-24 03:12:00"),
        ("03:12[+08:00]", "2025-12-23 19:12:00"),
        ("-7d", "2025-12-17 06:00:00"),
        ("-90m", "2025-12-24 04:30:00"),
        ("-1h30m", "2025-12-24 04:30:00"),
        ("-1.5h[Asia/Tokyo]", "2025-12-24 04:30:00"),
        ("-1w1s", "2025-12-17 05:59:59"),
        ("-5", "1969-12-31 23:59:55"),
        ("600[Asia/Tokyo]", "1970-01-01 00:10:00"),
        ("2025-12-24T03:12", "2025-12-24 03:12:00"),
        ("2025-12-24T03:12[Europe/Berlin]", "2025-12-24 02:12:00"),
        ("2025-07-01[Europe/Berlin]", "2025-06-30 22:00:00"),
        ("2025-10-26T02:30+01:00[Europe/Berlin]", "2025-10-26 01:30:00"),
        # That day began at 01:00.
        ("2025-09-07[America/Santiago]", "2025-09-07 04:00:00"),
    ],
)
def test_each_way_to_type_a_time(text, utc):
    assert typed(text) == utc


@pytest.mark.parametrize(
    ("end", "utc"),
    [
        (datetime(2025, 10, 26, 1, 0), "2025-10-26 00:30:00"),
        (datetime(2025, 10, 26, 6, 0), "2025-10-26 01:30:00"),
        (datetime(2025, 3, 30, 6, 0), "2025-03-29 01:30:00"),
        (datetime(2025, 3, 31, 0, 0), "2025-03-29 01:30:00"),
    ],
)
def test_a_time_of_day_is_the_latest_such_moment_when_the_clocks_change(end, utc):
    assert typed("02:30[Europe/Berlin]", end) == utc


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2025-03-30T02:30[Europe/Berlin]", "never happened in Europe/Berlin"),
        ("2025-10-26T02:30[Europe/Berlin]", r"twice.*02:30:00\+02:00 or .*02:30:00\+01:00"),
        ("03:12[Mars/Olympus]", "'Mars/Olympus' is not a time zone"),
        ("03:12[Europe]", "'Europe' is not a time zone"),
        ("03:12[]", "'' is not a time zone"),
        ("25:00", "not a time of day"),
        ("3:1", "not a time of day"),
        ("-1M", "not a duration"),
        ("-30m1h", "largest first"),
        ("-", "not a duration"),
        ("-999999w", "before the year 1"),
        ("7d", "not a time.*-1h30m"),
        ("", "not a time"),
    ],
)
def test_a_bad_time_says_why(text, message):
    with pytest.raises(fabriclog.InvalidInput, match=message):
        typed(text)


def test_a_zone_is_written_only_into_a_time_that_needs_one():
    berlin = read_zone("Europe/Berlin")
    unchanged = ["head", "time:-7d", "time:600", "time:03:12Z", "time:03:12[UTC]", "time:noon"]

    assert [with_zone(text, berlin) for text in unchanged] == unchanged
    assert with_zone("time:2025-12-24", berlin) == "time:2025-12-24[Europe/Berlin]"
    assert with_zone("time:3:12", read_zone("-03:30")) == "time:3:12[-03:30]"


def at_hour(hour):
    return (MIDNIGHT + timedelta(hours=hour)).isoformat()


def seconds_at(hour):
    return (MIDNIGHT.replace(tzinfo=UTC) + timedelta(hours=hour)).timestamp()


def fault(hour, source="hw"):
    name = f"{source}-{hour}"
    fields = {"fault": name, "resource": name, "time": at_hour(hour)}
    return {"type": "fault.raised", "source": source, **fields}


def remark(hour=None, source="cli"):
    told = {} if hour is None else {"time": at_hour(hour)}
    return {"type": "note", "source": source, "message": "on-call paged", **told}


def append(recorder, *lines, written=NEXT_DAY):
    """Append unstamped lines, on a machine whose clock shows the hour `written`."""
    lines = map(json.dumps, lines)
    append_lines(recorder.log, lines, name="test", wall_clock=lambda: seconds_at(written))


def import_pods(recorder, folder, hours):
    path = folder / f"pods-{hours[0]}.csv"
    rows = [f"pod-{hour},n,1,{at_hour(hour)}Z,\n" for hour in hours]
    path.write_text("allocation,resource,gpus,start,end\n" + "".join(rows))
    fabriclog.import_files(recorder, path, format="allocations")


def stamped_faults(hours, errors):
    """Each source raises a fault at each hour, by a clock that is wrong by its error in hours."""
    turns = [(seq, hour, source) for seq, hour in enumerate(hours, 1) for source in errors]
    return [
        fault(hour + errors[source], source) | {"seq": seq, "clock": clock}
        for clock, (seq, hour, source) in enumerate(turns, 1)
    ]


def imported(recorder, folder):
    import_pods(recorder, folder, HOURS)


def live(recorder, folder):
    for hour in HOURS:
        append(recorder, fault(hour), written=hour)


def mixed(recorder, folder):
    live(recorder, folder)
    import_pods(recorder, folder, [-30, 0.5, 3.1, 3.3, 5.5])


def stamped(recorder, folder):
    add(recorder, *stamped_faults(HOURS, {"a": 0, "b": 0, "c": 0}))


def backfilled(recorder, folder):
    append(recorder, *(fault(hour, "ab"[hour % 2]) for hour in HOURS), written=30)


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        yield recorder


def resolved(recorder, positions=POSITIONS):
    """The time, the clock and the number of events of each position."""
    found = {}
    with recorder.at() as head:
        for position in positions:
            with head.at(position) as state:
                found[position] = (state.position.time, state.position.clock, state.events)
    return found


def open_faults(recorder, position):
    with recorder.at(position) as state:
        return sorted(state.sql("SELECT fault FROM faults")["fault"].to_pylist())


def end_of(recorder):
    with recorder.at() as state:
        return last_recorded_time(state.head)


@pytest.mark.parametrize("record", [imported, live, mixed, stamped, backfilled])
def test_events_that_are_appended_afterwards_move_no_position(recorder, tmp_path, record):
    record(recorder, tmp_path)
    positions = [*POSITIONS, "time:2025-12-24T08:00"]
    before = resolved(recorder, positions)
    assert before["time:-0s"][0] == END
    assert before["time:03:12"][2] < before["time:-0s"][2]

    append(recorder, remark(3))
    assert resolved(recorder, positions) == before

    append(recorder, remark(1, "oncall"), remark(2, "pager"), remark(-40, "a"))
    append(recorder, fault(2.5), fault(2.6, "b"), written=NEXT_DAY + 1)
    append(recorder, remark(), written=NEXT_DAY + 2)
    append(recorder, remark(NEXT_DAY + 3), remark(3, "oncall"), written=NEXT_DAY + 3)
    assert resolved(recorder, positions) == before


@pytest.mark.parametrize("record", [imported, live, mixed, stamped])
def test_stamped_notes_at_the_end_move_no_position(recorder, tmp_path, record):
    record(recorder, tmp_path)
    before = resolved(recorder, POSITIONS[:-1])
    top = (FIRST_ROUND + 1000) << ROUND_BITS

    add(recorder, *(note(f"late{n}#1@{top + n}", time=at_hour(n / 2)) for n in range(5)))

    assert resolved(recorder, POSITIONS[:-1]) == before


@pytest.mark.parametrize("record", [imported, stamped])
def test_notes_from_a_machine_whose_clock_is_behind_move_no_position(recorder, tmp_path, record):
    record(recorder, tmp_path)
    before = resolved(recorder, POSITIONS[:-1])

    for source in ("cli", "oncall", "pager", "bot"):
        append(recorder, remark(3, source), written=-YEAR)

    assert resolved(recorder, POSITIONS[:-1]) == before


def test_a_running_producer_may_tell_of_an_old_time(recorder):
    add(
        recorder,
        event("a#1@1", "round.announced", round=FIRST_ROUND, time=at_hour(1)),
        note("a#2@2", time=at_hour(1)),
        event("a#3@3", "round.announced", round=FIRST_ROUND + 1, time=at_hour(6)),
        *(note(f"a#{seq}@{seq}", time=at_hour(2)) for seq in (4, 5, 6)),
    )

    assert resolved(recorder, ["time:03:12"])["time:03:12"][1] == 2


def test_one_event_with_a_wild_time_does_not_hold_its_source_back(recorder):
    times = [0, YEAR, 2, 3, 4, 5, 1]
    add(recorder, *(fault(hour) | {"seq": n, "clock": n} for n, hour in enumerate(times, 1)))

    with recorder.at(f"time:{at_hour(3.2)}") as state:
        assert state.position.clock == 4


def test_quiet_sources_still_outvote_a_busy_one(recorder):
    busy = [note(f"busy#{n}@{10 * n}", time=YEAR * 3600 + 10 * n) for n in range(1, 30)]
    quiet = [note("a#1@15", time=15), note("b#1@25", time=25), note("a#2@45", time=45)]
    add(recorder, *busy, *quiet, note("b#2@55", time=55))

    with recorder.at("time:30") as state:
        assert state.position.clock == 25


def test_a_history_that_is_appended_in_pieces_has_positions(recorder):
    append(recorder, remark(), {"type": "resource.declared", "resource": "n", "kind": "node"})
    append(recorder, fault(0, "a"), fault(1, "b"), fault(2, "a"), written=NEXT_DAY + 1)
    append(recorder, fault(3, "b"), fault(4, "a"), written=NEXT_DAY + 2)

    assert open_faults(recorder, "time:2025-12-23") == []
    assert open_faults(recorder, "time:01:30") == ["a-0", "b-1"]
    assert open_faults(recorder, "time:03:12") == ["a-0", "a-2", "b-1", "b-3"]


@pytest.mark.parametrize("record", [imported, live, stamped])
def test_notes_do_not_move_a_later_import(tmp_path, record):
    clocks = {}
    for name, notes in {"plain": [], "noted": [remark(3), remark(), remark(1, "oncall")]}.items():
        with fabriclog.open(tmp_path / name, create=True) as recorder:
            record(recorder, tmp_path)
            for line in notes:
                append(recorder, line)
            import_pods(recorder, tmp_path, [-2, 2.5, 3.1, 5.9])
            with recorder.at() as state:
                clocks[name] = state.sql("SELECT clock FROM allocation_events ORDER BY 1")

    assert clocks["plain"].num_rows >= 4
    assert clocks["noted"] == clocks["plain"]


def test_upkeep_does_not_move_the_end_of_a_log(recorder, tmp_path):
    imported(recorder, tmp_path)
    append(recorder, fault(20, "mistake"), written=20)
    recorder.void("mistake")
    recorder.create_checkpoint("months-later")
    append(recorder, {"type": "resource.declared", "resource": "n", "kind": "node"})

    assert end_of(recorder) == END


@pytest.mark.parametrize("errors", [[1], [YEAR], [-YEAR], [YEAR, YEAR], [YEAR, 2 * YEAR]])
def test_wrong_clocks_in_a_minority_do_not_move_the_end_of_a_log(recorder, errors):
    wrong = {f"wrong{number}": error for number, error in enumerate(errors)}
    half_hours = [number / 2 for number in range(13)]
    add(recorder, *stamped_faults(half_hours, {"a": 0, "b": 0, "c": 0} | wrong))

    assert end_of(recorder) == END


@pytest.mark.parametrize(("hour", "end"), [(NEXT_DAY, NEXT_DAY), (50 * YEAR, 6)])
def test_later_news_moves_the_end_of_a_log_unless_it_is_stray(recorder, tmp_path, hour, end):
    stamped(recorder, tmp_path)
    append(recorder, fault(hour), written=hour)

    assert end_of(recorder).isoformat() == at_hour(end)


def test_a_log_lasts_as_long_as_a_quiet_collector_watches(recorder, tmp_path):
    imported(recorder, tmp_path)
    first = FIRST_ROUND << ROUND_BITS
    add(
        recorder,
        event(f"kernel#1@{first}", "source.heartbeat", time=at_hour(YEAR)),
        event(f"kernel#2@{first + 1}", "source.heartbeat", time=at_hour(YEAR + 5)),
    )

    assert end_of(recorder).isoformat() == at_hour(YEAR + 5)


def test_an_inventory_with_no_time_gives_nothing_to_count_back_from(recorder):
    add(recorder, event("i#1@1", "resource.declared", resource="n", kind="node", time=0))

    assert end_of(recorder) is None
    with pytest.raises(fabriclog.InvalidInput, match="last recorded time, and this log has none"):
        recorder.at("time:-7d")


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    with fabriclog.open(folder / "home", create=True) as recorder:
        live(recorder, folder)
    return Cli(folder / "home")


@pytest.mark.parametrize(
    "command",
    [
        "state --at time:04:12",
        "state --format json --at time:04:12",
        "sql SELECT(1) --at time:04:12",
        "findings --at time:04:12",
        "checkpoint create night --at time:04:12",
        "replay --from time:04:12",
        "replay --to time:04:12",
        "replay --since 2h48m",
        "replay --since 04:12",
        "report reliability --since 168m",
        "report reliability --to time:04:12",
        "export html --output out.html --since 04:12",
        "export html --output out.html --around time:04:12",
        "export perfetto --output out.json --to time:04:12",
        "diff time:04:12",
        "diff start time:04:12",
        "diff start --at time:04:12",
        "export shiviz --output out.log --since 168m",
    ],
)
def test_a_typed_time_says_once_what_it_resolved_to(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clock = cli.json("state", "--at", "time:2025-12-24T03:12Z")["clock"]

    result = cli.run(*command.split(), "--tz", "Europe/Berlin")

    assert result.exit_code == 0, result.output
    assert result.stderr.count(f"is clock:{clock}, at 2025-12-24 04:12:00+01:00 Europe/Berlin") == 1


def test_since_is_from(cli):
    since = cli.json("replay", "--type", "fault", "--since", "90m")

    assert [step["fault"] for step in since] == ["hw-5", "hw-6"]
    assert cli.json("replay", "--type", "fault", "--from", "time:-90m") == since


def test_a_report_lasts_from_one_typed_time_to_the_other(recorder, tmp_path):
    imported(recorder, tmp_path)

    with recorder.at("time:06:30[Europe/Berlin]") as state:
        made = state.report("reliability", start="time:-90m")

    assert (made.from_time.timestamp(), made.to_time.timestamp()) == (
        seconds_at(4.5),
        seconds_at(5.5),
    )


def test_tables_show_the_zone_and_data_stays_in_utc(cli, monkeypatch):
    query = "SELECT max(time) AS last FROM fault_events"
    monkeypatch.setenv("FABRICLOG_TZ", "Asia/Tokyo")

    assert "2025-12-24 15:00:00+09:00" in cli.ok("state", "--limit", 0)
    assert "2025-12-24 15:00:00+09:00" in cli.ok("replay")
    assert "2025-12-24T15:00:00+09:00" in cli.ok("sql", query)
    assert "2025-12-24T06:00:00Z" in cli.ok("sql", query, "--tz", "UTC")
    assert "2025-12-24T06:00:00Z" in cli.ok("sql", query, "--format", "csv")
    assert cli.sql(query) == [{"last": "2025-12-24T06:00:00Z"}]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay --since 7d --from start", "--from and --since both say where to begin"),
        ("report --since 7d --from start", "--from and --since both say where to begin"),
        ("replay --since 7", "'7' is not a duration"),
        ("state --tz Mars/Olympus", "'Mars/Olympus' is not a time zone"),
        ("state --at 03:12", "write time:03:12"),
        ("state --at time:2025-10-26T02:30 --tz Europe/Berlin", "happened twice"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, command, message):
    result = cli.run(*command.split())

    assert result.exit_code == 2
    assert message in result.stderr
