"""A position stays small however many epochs have closed, and still delivers each event once."""

import random
import shutil

import pytest

import fabriclog
from fabriclog.subscription import closed_epochs
from support.subscribing import Feed, id_of, ids, signals


def life(number, events=2, cites=()):
    """A short epoch with a random number, as a command that appends has."""
    epoch = {"source": "cli", "epoch": random.Random(number).getrandbits(53)}
    bodies = [{"type": "fault.cleared", "fault": "f", "prev": n} for n in range(events)]
    bodies[0]["causes"] = list(cites)
    bodies.append({"type": "source.closed", "last_on_topic": {"faults": events}, "prev": 0})
    return [
        epoch | {"seq": seq, "clock": 10 * number + seq} | body
        for seq, body in enumerate(bodies, 1)
    ]


def lives(numbers):
    return [event for number in numbers for event in life(number)]


def wanted(events, topics):
    return [id_of(each) for each in events if topics is None or each["type"] == "fault.cleared"]


@pytest.fixture
def embedded(tmp_path):
    return Feed(tmp_path / "home")


@pytest.mark.parametrize("topics", [None, ["faults"]])
def test_it_does_not_grow_and_still_knows_what_it_left_out(embedded, topics):
    embedded.append(*lives(range(300)))
    _, early = embedded.drain(topics=topics)
    embedded.append(*lives(range(300, 3000)))
    items, late = embedded.drain(topics=topics, start=early)
    assert sorted(ids(items)) == sorted(wanted(lives(range(300, 3000)), topics))
    assert len(late) < len(early) + 150 < 1000

    effect = life(5000, cites=[id_of(life(7)[0])])
    embedded.append(*life(3), *life(2999), *effect)
    items, _ = embedded.drain(topics=topics, start=late)
    assert (ids(items), signals(items)) == (wanted(effect, topics), [])


def test_on_kafka(tmp_path, kafka_url):
    feed = Feed(tmp_path, kafka_url)
    feed.append(*lives(range(1000)))
    _, position = feed.drain(topics=["faults"])
    feed.append(*life(3), *life(1000))
    assert len(position) < 1500
    assert ids(feed.drain(topics=["faults"], start=position)[0]) == wanted(life(1000), ["faults"])


@pytest.mark.parametrize("topics", [None, ["faults"]])
def test_a_closed_epoch_that_lacks_an_event_still_gets_it(embedded, topics):
    first, second, close = life(5000)
    embedded.append(*lives(range(150)), first, close, *lives(range(150, 300)))
    _, position = embedded.drain(topics=topics)
    assert len(position) < 1000
    embedded.append(first, second)
    assert ids(embedded.drain(topics=topics, start=position)[0]) == [id_of(second)]


@pytest.mark.parametrize("topics", [None, ["faults"]])
def test_resuming_after_any_item_loses_and_doubles_nothing(embedded, topics, monkeypatch):
    monkeypatch.setattr(closed_epochs, "_EPOCHS_LISTED_MAX", 0)
    events, rng = lives(range(12)), random.Random(0)
    embedded.append(*rng.sample(events, len(events)), *rng.sample(events, 10))
    position, delivered = "start", []
    while True:
        # A position that is saved before the first item is passed on as it came.
        with embedded.subscribe(topics=topics, start=position) as unused:
            position = unused.position
        with embedded.subscribe(topics=topics, start=position, follow=False) as subscription:
            if (item := next(subscription, None)) is None:
                break
            delivered, position = [*delivered, item.id], subscription.position
    assert sorted(delivered) == sorted(wanted(events, topics))


def test_a_state_with_many_epochs_gives_a_short_position(embedded):
    embedded.append(*lives(range(1000)))
    with fabriclog.open(embedded.home) as recorder, recorder.at() as state:
        items, position = embedded.drain(start=state)
    assert items == [] and len(position) < 1000


def test_after_a_restore_no_new_epoch_is_taken_for_an_old_one(embedded, tmp_path, caplog):
    embedded.append(*lives(range(290)))
    embedded.log.close()
    shutil.copy(log := embedded.home / "log.sqlite", tmp_path / "backup")
    embedded.append(*lives(range(290, 300)))
    _, position = embedded.drain()
    embedded.log.close()
    shutil.copy(tmp_path / "backup", log)
    embedded.append(*lives(range(400, 420)))

    delivered = set(ids(embedded.drain(start=position)[0]))
    assert set(wanted(lives(range(400, 420)), None)) <= delivered
    assert delivered.isdisjoint(wanted(lives(range(280)), None))
    assert "may be delivered again" in caplog.text
