"""A subscriber gets a large grant as one event, or is told that it cannot."""

import pytest

import fabriclog
from fabriclog.events import AllocationGranted, AllocationGrantedInParts, AllocationPart, Claim, Gap
from support.events import note
from support.large_grants import gpu_claims, in_parts
from support.subscribing import Feed, ids, signals

CLAIMS = (Claim("g1", 1000), Claim("g2", 1000))


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


def linked(events):
    return [each | {"prev": each["seq"] - 1} for each in events]


@pytest.mark.parametrize("on_kafka", [False, True])
def test_a_hundred_thousand_gpus_come_as_one_event(request, tmp_path, on_kafka):
    feed = Feed(tmp_path, request.getfixturevalue("kafka_url") if on_kafka else None)
    claims = gpu_claims(100_000)
    with fabriclog.producer("s", home=feed.home, log=feed.url) as producer:
        granted = producer.allocation_granted("big", claims, job="llm")

    [event], _ = feed.drain(topics="allocations")
    assert (type(event), event.id, event.job) == (AllocationGranted, granted, "llm")
    assert event.claims == tuple(Claim(**claim) for claim in claims)


def test_a_batch_has_one_row_for_each_grant_and_request(feed):
    asked = in_parts("r", 10, "allocation.requested_in_parts")
    feed.append(*asked, *in_parts(), note("n#1@11"), note("n#2@99"))

    [batch], _ = feed.drain(batches=True)
    assert batch["id"].to_pylist() == ["n/1#1", "r/1#3", "s/1#3", "n/1#2"]
    assert batch["type"].to_pylist()[1:3] == ["allocation.requested", "allocation.granted"]
    assert [len(claims) for claims in batch["claims"].drop_null()] == [2, 2]


def test_a_position_between_any_two_items_keeps_the_parts(feed):
    feed.append(*in_parts(), note("n#1@12"), note("n#2@99"))
    items, position = [], "start"
    for _ in range(3):
        with feed.subscribe(follow=False, start=position) as subscription:
            items.append(next(subscription))
            position = subscription.position

    assert ids(items) == ["n/1#1", "s/1#3", "n/1#2"]
    assert items[1].claims == CLAIMS
    assert feed.drain(start=position)[0] == []


@pytest.mark.parametrize("topics", [None, ["allocations", "control"]])
@pytest.mark.parametrize("late", range(3))
def test_the_others_wait_for_a_late_record(feed, late, topics):
    records = linked(in_parts())
    feed.append(*records[:late], *records[late + 1 :], *linked([note("n#1@99")]))
    with feed.subscribe(topics=topics, wait_seconds=600) as subscription:
        assert next(subscription).id == "n/1#1"
        feed.append(records[late])
        assert next(subscription).claims == CLAIMS


def test_the_parts_wait_with_a_closing_event_whose_cause_is_late(feed):
    feed.append(*in_parts(causes=["c/1#1"]), note("n#1@99"))
    with feed.subscribe(wait_seconds=600) as subscription:
        assert next(subscription).id == "n/1#1"
        feed.append(note("c#1@1"))
        assert next(subscription).id == "c/1#1"
        assert next(subscription).claims == CLAIMS


@pytest.mark.parametrize(
    ("lost", "delivered"),
    [(1, [AllocationPart, AllocationGrantedInParts]), (2, [AllocationPart, AllocationPart])],
)
def test_with_a_record_lost_there_is_a_gap_and_no_grant(feed, lost, delivered):
    feed.append(*(each for index, each in enumerate(in_parts()) if index != lost))

    items, _ = feed.drain(wait_seconds=0)
    assert signals(items) == [Gap("s", 1, lost + 1, lost + 1)]
    assert list(map(type, items[1:])) == delivered
