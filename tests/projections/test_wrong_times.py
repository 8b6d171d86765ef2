"""Which recorded times are believed: the view `wrong_times`."""

import json

import pytest

import fabriclog
from fabriclog.producers.append.append_lines import append_lines
from support.clocks import TO_1970, YEAR, Clocks
from support.reporting import ORIGIN, needs_old_duckdb, plain_client

SECOND = 1 / 3600
WRONG = "SELECT id FROM wrong_times ORDER BY clock"
WRONG_ALLOCATIONS = """
SELECT allocation || ' ' || e.type[12:] AS what
FROM allocation_events AS e SEMI JOIN wrong_times USING (id) ORDER BY clock
"""

either_way = pytest.mark.parametrize("rounds", [False, True], ids=["stamped", "live"])


def column(state, query):
    return state.sql(query).column(0).to_pylist()


def wrong(clocks, home, query=WRONG):
    with clocks.opened(home) as state:
        return column(state, query)


def ends_of_jobs(first, last):
    """From the release of one job to the grant of a later one."""
    between = [f"j{n} {end}" for n in range(first + 1, last) for end in ("granted", "released")]
    return [f"j{first} released", *between, f"j{last} granted"]


@either_way
@pytest.mark.parametrize("error", [YEAR, -YEAR, TO_1970])
@pytest.mark.parametrize(
    ("end", "job", "what"),
    [("grants", 0, "j0 granted"), ("releases", 4, "j4 released"), ("releases", 9, "j9 released")],
)
def test_one_event_that_is_far_off_anywhere_in_an_epoch(tmp_path, rounds, error, end, job, what):
    clocks = Clocks(rounds=rounds)
    clocks.jobs(**{end: {job: error}})

    with clocks.opened(tmp_path) as state:
        assert column(state, WRONG_ALLOCATIONS) == [what]
        assert len(column(state, WRONG)) == 1


@either_way
@pytest.mark.parametrize("error", [YEAR, -YEAR, TO_1970])
@pytest.mark.parametrize("last", [4, 8])
def test_a_clock_that_jumps_far_and_comes_back(tmp_path, rounds, error, last):
    clocks = Clocks(rounds=rounds)
    clocks.jobs()
    clocks.set_wrong("sched", error, 2, last + 0.5)

    assert wrong(clocks, tmp_path, WRONG_ALLOCATIONS) == ends_of_jobs(1, last)


@either_way
@pytest.mark.parametrize("error", [YEAR, -YEAR, TO_1970])
@pytest.mark.parametrize("witnesses", [["a"], ["a", "b"]])
def test_a_far_jump_that_stays_is_judged_by_the_other_sources(tmp_path, rounds, error, witnesses):
    clocks = Clocks(rounds=rounds)
    clocks.jobs()
    clocks.samples(*witnesses)
    clocks.set_wrong("sched", error, 2)

    with clocks.opened(tmp_path) as state:
        assert column(state, WRONG_ALLOCATIONS) == [*ends_of_jobs(1, 9), "j9 released"]
        assert column(state, "SELECT DISTINCT source FROM wrong_times") == ["sched"]


@either_way
def test_a_clock_that_is_put_right_was_wrong_before(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    clocks.jobs()
    clocks.samples("a")
    clocks.set_wrong("sched", YEAR, end=8.5)

    assert wrong(clocks, tmp_path, WRONG_ALLOCATIONS) == ["j0 granted", *ends_of_jobs(0, 8)]


@pytest.mark.parametrize("error", [1, -1])
def test_a_zone_error_that_comes_back(tmp_path, error):
    clocks = Clocks(rounds=True)
    clocks.jobs()
    clocks.heartbeats("sched")
    clocks.set_wrong("sched", error, 4.9, 5.1)

    assert wrong(clocks, tmp_path, WRONG_ALLOCATIONS) == ends_of_jobs(4, 5)


@pytest.mark.parametrize(
    ("error", "expected"), [(1, [*ends_of_jobs(6, 9), "j9 released"]), (-1, ends_of_jobs(6, 7))]
)
def test_a_zone_error_that_stays(tmp_path, error, expected):
    clocks = Clocks(rounds=True)
    clocks.jobs()
    clocks.heartbeats("sched", "a")
    clocks.set_wrong("sched", error, 6.5)

    with clocks.opened(tmp_path) as state:
        assert column(state, WRONG_ALLOCATIONS) == expected
        assert column(state, "SELECT DISTINCT source FROM wrong_times") == ["sched"]


def test_a_source_with_no_readings_that_lives_through_an_hour_twice(tmp_path):
    clocks = Clocks()
    clocks.samples("a")
    clocks.set_wrong("a", -1, 5)

    assert wrong(clocks, tmp_path)[0] == "a/1#61"


@either_way
def test_one_event_that_is_dated_hours_after_those_that_follow_it(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    clocks.jobs(releases={4: 1})
    clocks.samples("sched")

    with clocks.opened(tmp_path) as state:
        assert column(state, WRONG_ALLOCATIONS) == ["j4 released"]
        assert len(column(state, WRONG)) == 1


@either_way
@pytest.mark.parametrize(("error", "sources"), [(YEAR, ["sched"]), (-YEAR, ["sched"]), (1, [])])
def test_a_clock_that_is_steadily_off_is_believed_unless_it_is_far(
    tmp_path, rounds, error, sources
):
    clocks = Clocks(rounds=rounds)
    clocks.jobs()
    clocks.samples("sched", "a", "b")
    clocks.set_wrong("sched", error)

    assert wrong(clocks, tmp_path, "SELECT DISTINCT source FROM wrong_times") == sources


@either_way
def test_of_two_steady_clocks_neither_is_blamed(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    clocks.samples("a", "b")
    clocks.set_wrong("a", YEAR)

    assert wrong(clocks, tmp_path) == []


@either_way
def test_a_source_of_two_events_is_judged_by_the_rest_of_the_log(tmp_path, rounds):
    alone, watched = Clocks(rounds=rounds), Clocks(rounds=rounds)
    for clocks in (alone, watched):
        clocks.grant("j", 0)
        clocks.release("j", 10)
        clocks.set_wrong("sched", YEAR, 5)
    watched.samples("a")

    assert wrong(alone, tmp_path / "alone") == []
    assert wrong(watched, tmp_path / "watched", WRONG_ALLOCATIONS) == ["j released"]


@either_way
@pytest.mark.parametrize("step", [-90, 5])
def test_a_step_of_seconds_is_believed(tmp_path, rounds, step):
    clocks = Clocks(rounds=rounds)
    clocks.samples("a", "b", "c")
    for second in range(200):
        clocks.add(5 + second * SECOND, "job.progressed", "a", job="j", step=second)
    clocks.set_wrong("a", step * SECOND, 5 + 100 * SECOND)

    assert wrong(clocks, tmp_path) == []


@either_way
def test_late_reports_and_backdated_notes_are_believed(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    clocks.samples("sched", "a", "b")
    clocks.grant("old-pod", -0.01, told=-2 * YEAR, fact="old-pod")
    for hour in range(1, 10):
        clocks.grant(f"late{hour}", hour, told=hour - 3)
        clocks.release(f"late{hour}", hour, told=hour - 2)
    clocks.add(5, "note", told=-YEAR, message="this happened last year too")
    clocks.add(6, "resource.declared", told=TO_1970, resource="n", kind="node")

    assert wrong(clocks, tmp_path) == []


def test_a_collector_may_tell_of_last_year_at_any_time(tmp_path):
    clocks = Clocks(rounds=True)
    clocks.jobs()
    clocks.grant("old-pod", 5, told=-YEAR, fact="old-pod")

    assert wrong(clocks, tmp_path) == []


@either_way
def test_a_long_pause_of_the_whole_cluster_is_believed(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    clocks.jobs()
    clocks.samples("a")
    clocks.release("late", YEAR)
    clocks.add(YEAR, "metric.sampled", "a", resource="a", name="t", value=1)

    assert wrong(clocks, tmp_path) == []


def test_a_producer_that_was_cut_off_is_not_outvoted(tmp_path):
    def history(**report):
        clocks = Clocks(rounds=True)
        clocks.heartbeats("a", "b")
        clocks.add(1, "source.heartbeat", "c")
        clocks.add(1.01, "source.heartbeat", "c", told=6, **report)
        return clocks

    stretch = {"from_seq": 2, "to_seq": 2, "from_clock": 1, "to_clock": 2}

    assert wrong(history(), tmp_path / "heard") != []
    assert wrong(history(cut_off=[stretch]), tmp_path / "cut-off") == []


def append(recorder, lines, written):
    lines = map(json.dumps, lines)
    append_lines(recorder.log, lines, name="test", wall_clock=lambda: ORIGIN + written * 3600)


@pytest.mark.parametrize("written", [11, 2 * YEAR, -YEAR])
@pytest.mark.parametrize("releases", [{}, {4: YEAR}, {9: YEAR}])
def test_a_history_that_is_appended_at_any_time(tmp_path, written, releases):
    clocks = Clocks()
    clocks.jobs(releases=releases)
    lines = [{k: v for k, v in each.items() if k not in ("seq", "clock")} for each in clocks.events]

    with fabriclog.open(tmp_path, create=True) as recorder:
        append(recorder, lines, written)
        with recorder.at() as state:
            assert column(state, WRONG_ALLOCATIONS) == [f"j{job} released" for job in releases]
            assert len(column(state, WRONG)) == len(releases)


def test_a_hook_that_runs_anew_for_each_event(tmp_path):
    release = {"type": "allocation.released", "allocation": "j", "time": ORIGIN + YEAR * 3600}

    with fabriclog.open(tmp_path, create=True) as recorder:
        append(recorder, [{"type": "allocation.granted", "allocation": "j", "claims": []}], 0)
        append(recorder, [release], 10)
        with recorder.at() as state:
            assert column(state, WRONG_ALLOCATIONS) == ["j released"]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (-YEAR, 5, []),
        (YEAR, None, []),
        (4, YEAR, ["odd released"]),
        (TO_1970 + 1, 5, ["odd granted"]),
    ],
)
def test_an_import_has_no_order_to_contradict(tmp_path, start, end, expected):
    def row(name, start, end):
        return (
            f"{name},n,1,{ORIGIN + start * 3600:.0f},{'' if end is None else ORIGIN + end * 3600}\n"
        )

    rows = [row(f"j{n}", n, n + 1) for n in (7, 2, 9, 0, 5)] + [row("odd", start, end)]
    (tmp_path / "jobs.csv").write_text("allocation,resource,gpus,start,end\n" + "".join(rows))

    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        fabriclog.import_files(recorder, tmp_path / "jobs.csv", format="allocations")
        with recorder.at() as state:
            found = column(state, WRONG_ALLOCATIONS)

    assert found == expected


@either_way
def test_a_kv_event_is_judged_too(tmp_path, rounds):
    clocks = Clocks(rounds=rounds)
    for hour in range(5):
        told = YEAR if hour == 2 else None
        clocks.add(hour, "kv.written", "cache", told, holder="h", blocks=[hour])

    query = "SELECT blocks[1] FROM kv_events SEMI JOIN wrong_times USING (id)"
    assert wrong(clocks, tmp_path, query) == [2]


def test_a_cut_lists_its_own_events_and_knows_what_came_later(tmp_path):
    clocks = Clocks()
    clocks.jobs(releases={0: YEAR})

    with clocks.recorded(tmp_path) as recorder:
        with recorder.at("clock:1") as before, recorder.at("clock:2") as after:
            assert column(before, WRONG) == []
            assert column(after, WRONG) == ["sched/1#2"]
        recorder.void("sched")
        with recorder.at() as state:
            assert column(state, WRONG) == []


@needs_old_duckdb
def test_an_old_duckdb_gives_the_same_rows(tmp_path):
    clocks = Clocks(rounds=True)
    clocks.jobs(grants={0: TO_1970}, releases={2: 2, 4: -YEAR})
    clocks.heartbeats("sched", "a", "b")
    clocks.set_wrong("a", 1, 7)
    query = "SELECT id, reason, error_seconds FROM wrong_times ORDER BY clock"

    with clocks.opened(tmp_path) as state:
        rows = state.sql(query).to_pylist()

    assert {row["reason"] for row in rows} == {"reset", "future", "jump", "outvoted"}
    assert plain_client(tmp_path, [query], old=True) == [rows]
