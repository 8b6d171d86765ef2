"""One seeded life of a home whose log is restored and expires, and whose manifests are damaged.

Two rules hold after every step:

- An answer equals the model's over all that the log acknowledged, or says that it is incomplete.
- No event is lost that the log still has, or that the store once had.

The first cannot hold for a loss that leaves no trace, as when a restore takes back only events
that nothing had read. Those are struck from what the log acknowledged, as is a loss that was voided.
"""

import logging
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import fabriclog
from fabriclog.events import Event
from fabriclog.log.embedded import LOG_FILE, EmbeddedLog
from fabriclog.producers.clock.stamper import Stamper
from fabriclog.schemas.model import EVENT_TYPES
from fabriclog.schemas.tables import to_json_events
from support.crashes import STEPS
from support.histories import random_body
from support.model import Model
from support.model_checks import append
from support.model_state import id_of

_ROUNDS = 6
_TYPES = ("fault.raised", "fault.cleared", "allocation.granted", "kv.written", "kv.evicted")
_EXPIRING = ("kv/0", "faults/0")


class ExpiringLog(EmbeddedLog):
    """An embedded log that hides its oldest records, as Kafka's retention removes them."""

    first = None
    """Each partition's first offset. A simulation patches in its own."""

    def start(self):
        return super().start() | self.first

    def read(self, start, end, topics=None):
        for name, first in self.first.items():
            is_wanted = topics is None or name.partition("/")[0] in topics
            if is_wanted and start.get(name, 0) < min(first, end.get(name, 0)):
                raise fabriclog.LogDamaged(f"{name} has expired")
        return super().read(start, end, topics)

    def marks(self, offsets):
        return super().marks({n: at for n, at in offsets.items() if at >= self.first.get(n, 0)})


class Disasters:
    """An operator who meets one disaster after another, and does what fabriclog advises."""

    def __init__(self, seed, recorder, crasher):
        self.happened = Counter()
        self._rng = random.Random(seed)
        self._recorder, self._crasher = recorder, crasher
        self._sources = self._clock = 0
        self._events = {}
        self._acknowledged, self._stored, self._delivered = set(), set(), set()
        self._position = "start"

    def run(self):
        mock.patch("fabriclog.log.open_log.EmbeddedLog", ExpiringLog).start()
        mock.patch.object(ExpiringLog, "first", {}).start()
        # Repairs warn, and here they are expected.
        mock.patch.object(logging.getLogger("fabriclog"), "disabled", True).start()
        rng = self._rng
        self._write()
        self._ask()
        disasters = [self._restore, self._expire, self._damage_a_manifest] * (_ROUNDS // 3)
        for disaster in rng.sample(disasters, len(disasters)):
            rng.choice([self._write, self._produce_in_threads])()
            disaster()
            if rng.random() < 0.3:
                self._crash_the_projector()
            self._ask()
            self._subscribe()
            rng.choice([self._rebuild, self._refill])()
        self._ask()

    def _write(self):
        """A new source writes, so that a lost tail leaves no gap to give it away."""
        self._sources += 1
        stamper, events = Stamper(f"s{self._sources}", 1), []
        stamper.lift(self._clock)
        for type_name in self._rng.choices(_TYPES, k=self._rng.randint(3, 8)):
            body = random_body(self._rng, type_name, [], 0)
            events.append(stamper.stamp(body, EVENT_TYPES[type_name].topic))
        self._clock = events[-1]["clock"]
        append(self._recorder, events)
        self._in_log()

    def _produce_in_threads(self):
        self.happened["threaded producers"] += 1
        bodies = [random_body(self._rng, name, [], 0) for name in self._rng.choices(_TYPES, k=30)]
        with self._recorder.producer("threads", buffer_events=8) as producer:
            with ThreadPoolExecutor(3) as threads:
                ids = set(threads.map(producer.emit, bodies))
            assert producer.flush()
            assert len(ids) == len(bodies)
            assert ids <= self._in_log(), "a flush left events behind"
        self._in_log()

    def _restore(self):
        self.happened["restores"] += 1
        rng, log = self._rng, self._recorder.home / LOG_FILE
        self._recorder.close()
        backup, before = log.read_bytes(), set(self._events)
        self._write()
        if was_read := rng.random() < 0.8:
            self._ask()
            self._subscribe()
        if rng.random() < 0.5:
            self._write()
        self._recorder.close()
        log.write_bytes(backup)
        if not was_read:
            self._acknowledged &= before
        for _ in range(rng.choice([0, 3, 3])):
            self._write()

    def _expire(self):
        self.happened["expiries"] += 1
        if self._rng.random() < 0.8:
            self._ask()
        end = self._recorder.log.end()
        for name in _EXPIRING:
            first = ExpiringLog.first.get(name, 0)
            ExpiringLog.first[name] = self._rng.randint((first + end[name] + 1) // 2, end[name])

    def _damage_a_manifest(self):
        self.happened["damaged manifests"] += 1
        rng, folder = self._rng, self._recorder.home / "store" / "generations"
        newest = max(folder.glob("*.json"))
        if rng.random() < 0.15:
            # Only a manifest remembers a restore, so its events are first given back to the log.
            self._refill()
            shutil.rmtree(folder)
            return
        for path in [newest, newest.with_suffix(".spare")][: rng.choice([1, 1, 2])]:
            content = bytearray(path.read_bytes())
            content[rng.randrange(20, len(content))] ^= 1
            path.write_bytes(content)

    def _crash_the_projector(self):
        with self._crasher.before(self._recorder.home, self._rng.choice(list(STEPS)), 1):
            self._project()

    def _project(self, **options):
        try:
            self._recorder.project(**options)
        except fabriclog.LogDamaged as error:
            if "`fabriclog project --skip-lost`" not in str(error):
                raise
            self._recorder.project(**options, skip_lost=True)

    def _rebuild(self):
        self._project(rebuild=True)

    def _refill(self):
        self._ask()
        if marker := self._recorder.refill().marker:
            self.happened["refills"] += 1
            self._in_log()
            self._ask()
            self._recorder.void(marker)
            self._acknowledged &= self._stored
            self._in_log()

    def _in_log(self):
        """The ids that the log has now. New ones count as acknowledged."""
        log, ids = self._recorder.log, set()
        for records in log.read(log.start(), log.end()):
            for event in to_json_events(log.codec.decode(records.topic, records.values).table):
                self._events[id_of(event)] = event
                ids.add(id_of(event))
        self._acknowledged |= ids
        return ids

    def _ask(self):
        self.happened["queries"] += 1
        self._project()
        owed = self._stored | self._in_log()
        with self._recorder.at() as state:
            self._stored = set(state.sql("SELECT id FROM events")["id"].to_pylist())
            is_complete, digest = state.complete, state.digest
        missing = self._acknowledged - self._stored
        assert not (missing and is_complete), f"complete without {sorted(missing)}"
        assert owed <= self._stored, f"lost {sorted(owed - self._stored)}"
        self.happened["complete answers"] += is_complete
        model = Model([self._events[each] for each in sorted(self._stored)])
        assert digest == model.at(model.cut("head")).digest

    def _subscribe(self):
        home = self._recorder.home
        with fabriclog.subscribe(home, start=self._position, follow=False) as subscription:
            ids = [item.id for item in subscription if isinstance(item, Event)]
            self._position = subscription.position
        assert len(self._delivered | set(ids)) == len(self._delivered) + len(ids), "a repeat"
        self._delivered.update(ids)
        assert self._in_log() <= self._delivered, "a subscription skipped events"
