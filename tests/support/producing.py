"""Reading back what producers wrote, and cutting them off from a real log."""

import json
import subprocess
import sys
import textwrap
import threading
import time
from collections import defaultdict

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.producers.append.append_lines import append_lines
from fabriclog.schemas.errors import LogUnavailable
from fabriclog.schemas.model import EVENT_TYPES
from fabriclog.schemas.tables import to_json_events

OWN_TYPES = ("round.announced", "source.heartbeat", "source.closed")


def new_log(home):
    return EmbeddedLog(home, create=True)


def id_of(event):
    return f"{event['source']}/{event['epoch']}#{event['seq']}"


def all_events(log):
    """Each event once, in replay order. An id that arrived twice must have been the same event."""
    events = {}
    for records in log.read(log.start(), log.end()):
        decoded = log.codec.decode(records.topic, records.values)
        assert decoded.rejects == {}
        for event in to_json_events(decoded.table):
            assert events.setdefault(id_of(event), event) == event
    return sorted(events.values(), key=lambda e: (e["clock"], e["source"], e["epoch"], e["seq"]))


def user_events(log):
    return [event for event in all_events(log) if event["type"] not in OWN_TYPES]


def of_type(log, type_name):
    return [event for event in all_events(log) if event["type"] == type_name]


def messages(log):
    return [event["message"] for event in of_type(log, "note")]


def assert_sound(log):
    """No holes, rising clocks, causes before effects, and `prev` and `last_on_topic` true."""
    events = all_events(log)
    clocks = {id_of(event): event["clock"] for event in events}
    epochs = defaultdict(list)
    for event in events:
        epochs[event["source"], event["epoch"]].append(event)
        assert all(clocks[cause] < event["clock"] for cause in event.get("causes", ()))
    for run in epochs.values():
        assert [event["seq"] for event in run] == list(range(1, len(run) + 1))
        assert len({event["clock"] for event in run}) == len(run)
        assert all(event["type"] != "source.closed" for event in run[:-1])
        last_on_topic = {}
        for event in run:
            topic = EVENT_TYPES[event["type"]].topic
            assert event["prev"] == last_on_topic.get(topic, 0)
            if event["type"] in ("source.heartbeat", "source.closed"):
                assert event["last_on_topic"] == last_on_topic
            last_on_topic[topic] = event["seq"]


def append_events(log, *events, **options):
    return append_lines(log, map(json.dumps, events), name="events.jsonl", **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def run_host(script, *arguments):
    """Run a host program. It has `Producer`, `EmbeddedLog`, and its arguments as `paths`."""
    opening = (
        "import os, signal, sys, time\nfrom pathlib import Path\n"
        "from fabriclog.log.embedded import EmbeddedLog\n"
        "from fabriclog.producers.live.producer import Producer\n"
        "paths = [Path(argument) for argument in sys.argv[1:]]\n"
    )
    command = [sys.executable, "-c", opening + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=40)


class Cable:
    """One producer's way to a real log. Unplugged it fails, and jammed it hangs."""

    def __init__(self, log, *, plugged=True):
        self.log = log
        self.location = log.location
        self.plugged = plugged
        self.appends = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.codec = _Through(self, log.codec, "encode", "decode")

    def check(self):
        self.flowing.wait()
        if not self.plugged:
            raise LogUnavailable("the cable is unplugged")

    def identity(self):
        self.check()
        return self.log.identity()

    def append(self, batches):
        self.check()
        self.appends += 1
        self.log.append(batches)

    def rounds(self):
        self.check()
        return _Through(self, self.log.rounds(), "poll")

    def close(self):
        self.plugged = False


class _Through:
    def __init__(self, cable, target, *names):
        self._cable, self._target, self._names = cable, target, names

    def __getattr__(self, name):
        if name in self._names:
            self._cable.check()
        return getattr(self._target, name)
