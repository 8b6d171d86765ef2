import json

import pytest
from confluent_kafka import Consumer, TopicPartition

import fabriclog
from fabriclog.operations.service.follower import Follower
from support.cli import Cli
from support.kafka import Topics
from support.large_grants import gpu_claims
from support.logs import event, faults
from support.subscribing import Feed


@pytest.fixture
def feed(tmp_path, kafka_url):
    return Feed(tmp_path, kafka_url)


@pytest.fixture
def recorder(feed):
    with fabriclog.open(feed.home, feed.url) as recorder:
        yield recorder


def published(feed, name):
    """For each key, every value that a plain consumer sees. None is a tombstone."""
    topics, topic = Topics(feed.url), f"current-{name}"
    numbers = topics.metadata()[topic].partitions
    extra = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    consumer = Consumer(topics.settings | extra | {"enable.auto.commit": False})
    consumer.assign([TopicPartition(topics.name(topic), number, 0) for number in numbers])
    values, unfinished = {}, len(numbers)
    while unfinished:
        message = consumer.poll(60)
        if message.error():
            unfinished -= 1
        else:
            value = message.value() and json.loads(message.value())
            values.setdefault(message.key().decode(), []).append(value)
    consumer.close()
    return values


def test_the_topics_follow_the_state_through_late_events_and_voids(feed, recorder):
    claims = [{"resource": "g1", "gpu_milli": 500}, {"resource": "g0", "bytes": 7}]
    feed.append(
        event(1, "resource.declared", resource="g0", kind="gpu", gpu_milli=1000),
        event(2, "link.declared", resource="l", to="g1", **{"from": "g0"}),
        event(3, "allocation.granted", allocation="é", claims=claims, attrs={"k": "v"}, time=0),
        event(4, "allocation.requested", allocation="queued"),
        event(5, fault="f"),
        event(1, "fault.cleared", source="t", clock=20, fault="cleared before it came"),
    )
    follower = Follower(recorder, publish=True)
    follower.step()
    assert Topics(feed.url).config("current-faults")["cleanup.policy"] == "compact"
    nothing = {"gpu_milli": 0, "cpu_milli": 0, "bytes": 0, "bandwidth_mbps": 0}
    allocation = {
        "allocation": "é",
        **dict.fromkeys(("job", "tenant", "term")),
        "claims": [nothing | claims[1], nothing | claims[0]],
        "attrs": {"k": "v"},
        "from_clock": 3,
        "from_time": "1970-01-01T00:00:00.000000Z",
        "from_event": "s/1#3",
    }
    assert published(feed, "allocations") == {"é": [allocation]}

    feed.append(
        event(6, fault="cleared before it came"),
        event(1, "resource.declared", source="u", clock=9, resource="g0", kind="gpu", gpu_milli=1),
        event(2, "fault.cleared", source="u", clock=10, fault="f"),
        event(7, "allocation.released", allocation="é"),
    )
    follower.step()
    feed.append(event(8, "source.voided", clock=30, voided_source="u", voided_epoch=1))
    follower.step()
    assert published(feed, "allocations") == {"é": [allocation, None]}
    [(name, (raised, tombstone, raised_again))] = published(feed, "faults").items()
    assert (name, raised["severity"], tombstone, raised_again) == ("f", "fatal", None, raised)
    resources = published(feed, "resources")
    assert [value["gpu_milli"] for value in resources["g0"]] == [1000, 1, 1000]
    assert [value["to_resource"] for value in resources["l"]] == ["g1"]


def test_only_the_service_publishes_and_a_restart_sends_what_was_missed(feed, recorder):
    cli = Cli(feed.home, feed.url)
    feed.append(*faults(1, 2))
    cli.ok("replay")
    assert not [name for name in Topics(feed.url).metadata() if name.startswith("current")]
    Follower(recorder, publish=True).step()
    before = published(feed, "faults")
    # Committed and not published, as after a crash between the two.
    feed.append(event(3, "fault.cleared", fault="f1"), event(4))
    cli.ok("project", "--rebuild")
    assert published(feed, "faults") == before
    Follower(recorder, publish=True).step()
    is_open = {key: list(map(bool, values)) for key, values in published(feed, "faults").items()}
    assert is_open == {"f1": [True, False], "f2": [True], "f4": [True]}


def test_a_write_that_failed_after_it_arrived_is_taken_back(feed, recorder, monkeypatch):
    follower, write = Follower(recorder, publish=True), recorder.log.write_compacted
    follower.step()

    def unacknowledged(name, records):
        write(name, records)
        raise fabriclog.LogUnavailable("no acknowledgement")

    feed.append(event(1))
    with monkeypatch.context() as patch, pytest.raises(fabriclog.LogUnavailable):
        patch.setattr(recorder.log, "write_compacted", unacknowledged)
        follower.step()
    feed.append(event(2, "fault.cleared", fault="f1"), event(3, message="\x01" * 400_000))
    follower.step()
    values = published(feed, "faults")
    assert list(map(bool, values["f1"])) == [True, False]
    assert values["f3"] == [{"fault": "f3", "too_large": True}]


def latest(feed, name):
    return {key: values[-1] for key, values in published(feed, name).items() if values[-1]}


def published_claims(feed, allocation):
    shares, value = latest(feed, "claims"), latest(feed, "allocations")[allocation]
    assert "claims" not in value
    assert (value["too_large"], value["job"]) == (True, "llm")
    assert shares.keys() == set(value["claim_keys"])
    return [claim["resource"] for key in value["claim_keys"] for claim in shares[key]]


def test_the_claims_of_a_very_large_allocation_go_to_a_topic_of_their_own(feed, recorder):
    follower = Follower(recorder, publish=True)
    follower.step()
    assert "current-claims" not in Topics(feed.url).metadata()
    with recorder.producer("sched") as producer:
        # Equal claims give equal shares, and each of those counts.
        for claims in (gpu_claims(100_000), gpu_claims(1) * 30_000):
            producer.allocation_granted("big", claims, job="llm")
            producer.flush()
            follower.step()
            assert published_claims(feed, "big") == sorted(each["resource"] for each in claims)
        producer.allocation_released("big")

    Follower(recorder, publish=True).step()
    assert latest(feed, "allocations") == latest(feed, "claims") == {}
