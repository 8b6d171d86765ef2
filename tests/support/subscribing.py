"""Logs to subscribe to, and checks of what comes out."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import fabriclog
from fabriclog.events import Event
from fabriclog.log.open_log import open_log
from support import logs

_BODIES = {
    "faults": lambda n: {"type": "fault.raised", "fault": f"f{n}", "resource": "gpu0"},
    "allocations": lambda n: {"type": "allocation.released", "allocation": f"a{n}"},
    "jobs": lambda n: {"type": "job.progressed", "job": f"j{n}"},
}


@dataclass
class Feed:
    """A log with one writer that appends events exactly as they are given."""

    home: Path
    url: str | None = None

    def __post_init__(self):
        self.log = open_log(self.home, self.url, create=True)
        self.log.identity()

    def append(self, *events):
        logs.append(self.log, events)

    def subscribe(self, **options):
        return fabriclog.subscribe(self.home, self.url, **options)

    def drain(self, **options):
        """All items up to the log's end, and the position after them."""
        with self.subscribe(follow=False, **options) as subscription:
            return list(subscription), subscription.position


def history(seed, count, *, sources=("a", "b/1#2", "é"), first_clock=1):
    """Events in the order of their writing, over three topics, many with a cause."""
    rng = random.Random(seed)
    events, seqs, last = [], {}, {}
    for number in range(count):
        source, topic = rng.choice(sources), rng.choice(list(_BODIES))
        seq = seqs[source] = seqs.get(source, 0) + 1
        stamp = {"source": source, "epoch": 1, "seq": seq, "clock": first_clock + number}
        causes = [id_of(rng.choice(events[-20:]))] if events and rng.random() < 0.4 else []
        links = {"prev": last.get((source, topic), 0), "causes": causes}
        events.append(stamp | links | _BODIES[topic](number))
        last[source, topic] = seq
    return events


def id_of(event):
    return f"{event['source']}/{event['epoch']}#{event['seq']}"


def ids(items):
    found = []
    for item in items:
        if isinstance(item, pa.Table):
            found += item["id"].to_pylist()
        elif isinstance(item, Event):
            found.append(item.id)
    return found


def signals(items):
    return [item for item in items if not isinstance(item, Event | pa.Table)]


def assert_once_and_in_order(items, events):
    """Each of `events` came once, after those of them that it cites or follows in its epoch."""
    delivered = ids(items)
    assert sorted(delivered) == sorted(map(id_of, events))
    place = {event_id: index for index, event_id in enumerate(delivered)}
    latest = {}
    for event in sorted(events, key=lambda each: each["seq"]):
        epoch, here = (event["source"], event["epoch"]), place[id_of(event)]
        assert latest.get(epoch, -1) < here, json.dumps(event)
        assert all(place.get(cause, -1) < here for cause in event.get("causes", ()))
        latest[epoch] = here
