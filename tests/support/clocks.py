"""Histories whose sources have wall clocks that can be set wrong. Times are hours."""

from collections import Counter, defaultdict
from contextlib import contextmanager

import fabriclog
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from support.events import add
from support.reporting import ORIGIN

YEAR = 365 * 24
TO_1970 = -ORIGIN / 3600


class Clocks:
    """Events may be added in any order. They are stamped in the order of their true hours.

    With `rounds`, sources write as live producers do, and announce a round at each new hour.
    """

    def __init__(self, *, rounds=False):
        self._has_rounds = rounds
        self._added = []
        self._errors = defaultdict(list)

    def set_wrong(self, source, error, start=float("-inf"), end=float("inf")):
        self._errors[source].append((start, end, error))

    def add(self, hour, type_name, source="sched", told=None, **fields):
        """`told` is the hour that the event gives, where that is not what its clock shows."""
        self._added.append((hour, told, {"source": source, "type": type_name, **fields}))

    def grant(self, name, hour, told=None, **fields):
        claims = [{"resource": "n/g0", "gpu_milli": 1000}]
        self.add(hour, "allocation.granted", told=told, allocation=name, claims=claims, **fields)

    def release(self, name, hour, told=None, reason="done", **fields):
        self.add(hour, "allocation.released", told=told, allocation=name, reason=reason, **fields)

    def jobs(self, grants=None, releases=None, **fields):
        """Ten jobs of one GPU-hour, back to back. The errors of their told times go by number."""
        grants, releases = grants or {}, releases or {}
        for job in range(10):
            start = job + grants[job] if job in grants else None
            end = job + 1 + releases[job] if job in releases else None
            self.grant(f"j{job}", job, start, **fields)
            self.release(f"j{job}", job + 1, end, **fields)

    def heartbeats(self, *sources, hours=10):
        for step in range(hours * 12 + 1):
            for source in sources:
                self.add(step / 12, "source.heartbeat", source)

    def samples(self, *sources, hours=10):
        for step in range(hours * 12 + 2):
            for source in sources:
                self.add(step / 12, "metric.sampled", source, resource=source, name="t", value=1)

    @property
    def events(self):
        seqs, events = Counter(), []
        clock, number, last_hour = 0, FIRST_ROUND - 1, None

        def write(event, hour):
            seqs[event["source"]] += 1
            stamp = {"seq": seqs[event["source"]], "clock": clock}
            events.append(event | stamp | {"time": round(ORIGIN + hour * 3600, 3)})

        for hour, told, event in sorted(self._added, key=lambda each: each[0]):
            errors = self._errors[event["source"]]
            shown = hour + sum(error for start, end, error in errors if start <= hour < end)
            if self._has_rounds and hour != last_hour:
                number, last_hour = number + 1, hour
                clock = number << ROUND_BITS
                write(
                    {"source": event["source"], "type": "round.announced", "round": number}, shown
                )
            clock += 1
            write(event, shown if told is None else told)
        return events

    @contextmanager
    def recorded(self, home):
        with fabriclog.open(home, create=True) as recorder:
            add(recorder, *self.events)
            yield recorder

    @contextmanager
    def opened(self, home):
        with self.recorded(home) as recorder, recorder.at() as state:
            yield state
