import random
from itertools import pairwise

import pyarrow as pa
import pytest

from fabriclog.producers.clock.placement import Placement
from fabriclog.producers.clock.rounds import Announcement, Rounds
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
START = 1_773_000_000 * SECOND


def placement(*readings, highest=0):
    """Each reading is a source, a round counted from the first, and a time from START."""
    rows = [
        {"source": source, "round": FIRST_ROUND + number, "time": START + time}
        for source, number, time in readings
    ]
    return Placement(pa.Table.from_pylist(rows), highest)


def round_at(placed, time):
    return (placed.clock_at(START + time) >> ROUND_BITS) - FIRST_ROUND


def test_before_any_live_history_the_clock_is_the_time_plus_one():
    assert [Placement().clock_at(time) for time in (0, START)] == [1, START + 1]
    assert Placement().rounds_to_announce(START, START + 1) == []
    assert placement(("a", 0, 0)).clock_at(START - 1) == START


def test_between_rounds_time_is_interpolated_above_the_live_events():
    placed = placement(("a", 0, 0), ("a", 1, 8 * HOUR))
    early, middle, late = (placed.clock_at(START + time) for time in (0, 4 * HOUR, 8 * HOUR - 1))
    assert (FIRST_ROUND << ROUND_BITS) + 100_000 < early < late < (FIRST_ROUND + 1) << ROUND_BITS
    assert middle == pytest.approx((early + late) // 2, abs=1, rel=0)
    assert not placed.is_too_late(START, late)
    assert placed.is_too_late(START, (FIRST_ROUND + 1) << ROUND_BITS)


@pytest.mark.parametrize("error", [-START, -HOUR, -20 * SECOND, 20 * SECOND, HOUR, 9000 * DAY])
@pytest.mark.parametrize("turns", ["wab", "abw", "awb", "wwwwwwwwawwwwwwwwb"])
def test_one_wrong_clock_among_three_does_not_bend_the_map(error, turns):
    speakers = [turns[number % len(turns)] for number in range(90)]
    placed = placement(
        *((who, n, n * SECOND + (error if who == "w" else 0)) for n, who in enumerate(speakers))
    )
    assert [round_at(placed, n * SECOND + SECOND // 2) for n in range(90)] == list(range(90))
    assert placed.clock_at(START - SECOND) == START - SECOND + 1


def test_a_clock_that_jumps_once_is_ignored_there():
    for jump in (-START, 9000 * DAY):
        placed = placement(*(("a", n, n * SECOND + jump * (n == 4)) for n in range(10)))
        assert [round_at(placed, n * SECOND + SECOND // 2) for n in range(10)] == list(range(10))


@pytest.mark.parametrize("seed", range(20))
def test_the_map_never_falls_whatever_the_clocks_say(seed):
    draw = random.Random(seed)
    rounds = sorted(draw.choices([*range(30), 2**17, 2**17 + 1, 2**22], k=draw.randint(1, 40)))
    placed = placement(*((draw.choice("abcd"), n, draw.randrange(9 * DAY)) for n in rounds))
    times = sorted(draw.randrange(START - DAY, START + 10 * DAY) for _ in range(500))
    assert all(one <= other for one, other in pairwise(map(placed.clock_at, times)))


@pytest.mark.parametrize("age", [SECOND, DAY, 400 * DAY, 60 * 365 * DAY])
@pytest.mark.parametrize("pause", [HOUR, 3000 * DAY])
def test_a_time_after_the_last_round_keeps_its_clock_when_live_events_follow(age, pause):
    first = placement(("a", 0, 0))
    clock = first.clock_at(START + age)
    assert clock - first.clock_at(START + age - 1) == 1

    rounds = Rounds()
    announced = [FIRST_ROUND, *first.rounds_to_announce(START + age, clock)]
    rounds.hear(Announcement(number, "import") for number in announced)
    assert rounds.current << ROUND_BITS > clock

    second = placement(("a", 0, 0), highest=rounds.current)
    assert second.clock_at(START + age) == clock
    assert second.rounds_to_announce(START + age, clock) == []

    next_round = rounds.current + 1 - FIRST_ROUND
    resumed = placement(("a", 0, 0), ("a", next_round, age + pause))
    assert resumed.clock_at(START + age) == clock
    assert round_at(resumed, age + pause - 1) < next_round


@pytest.mark.parametrize("written", [DAY, 5 * SECOND, -400 * DAY])
def test_sources_that_append_afterwards_do_not_bend_the_map(written):
    live = [("a", number, number * SECOND) for number in range(10)]
    appends = [
        (source, 10 + 2 * turn + step, written + turn)
        for turn, source in enumerate(["cli", "oncall", "pager"])
        for step in (0, 1)
    ]
    times = range(START - SECOND, START + 9 * SECOND, SECOND // 2)

    before = [placement(*live).clock_at(time) for time in times]
    after = [placement(*live, *appends).clock_at(time) for time in times]

    assert after == before


def test_a_source_that_appends_afterwards_still_says_when_its_rounds_began():
    live = [("a", number, number * SECOND) for number in range(10)]
    placed = placement(*live, ("cli", 10, DAY), ("cli", 11, DAY))

    assert round_at(placed, DAY - HOUR) == 9
    assert round_at(placed, DAY + HOUR) >= 11


def test_one_wrong_clock_among_hundreds_does_not_bend_the_map():
    right = [(f"s{n % 300}", n, n * SECOND) for n in range(600)]
    placed = placement(
        *right, ("wrong", 200, 200 * SECOND - HOUR), ("wrong", 600, 600 * SECOND - HOUR)
    )

    assert [round_at(placed, n * SECOND + SECOND // 2) for n in range(599)] == list(range(599))
