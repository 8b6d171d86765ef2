"""One seeded life of the whole pipeline, with every answer held to the slow model."""

import random
from collections import Counter
from unittest import mock

import duckdb

from fabriclog.producers.clock.stamper import Stamper
from fabriclog.schemas.model import EVENT_TYPES, ROUND_BITS
from support.crashes import STEPS
from support.histories import WEIGHTS, random_body, random_time
from support.model import Model
from support.model_checks import append, appended_since, assert_agrees
from support.model_state import id_of

_ROUNDS = 5
_TYPES = {
    name: weight
    for topic in WEIGHTS.values()
    for name, weight in topic.items()
    if name not in ("round.announced", "source.heartbeat")
} | {"source.voided": 0.3}
# So small that a few events take the paths of millions.
_SMALL_SIZES = {
    "fabriclog.projections.pipeline.run._INCREMENT_BYTES": 1500,
    "fabriclog.projections.intake.log_reader._CHUNK_BYTES": 1000,
    "fabriclog.projections.folds.folds._STEPS_PER_SHARD": 20,
    "fabriclog.projections.folds.folds._STEPS_WORTH_HANDING_OVER": 5,
    "fabriclog.projections.folds.kv_shard._SLAB_BLOCKS": 6,
    "fabriclog.projections.folds.kv_fold._GROUP_BLOCKS": 2,
    "fabriclog.projections.store.parts._INDEXED_ROWS_MIN": 1,
    "fabriclog.projections.store.summaries._SUMMARISED_ROWS_MIN": 1,
    "fabriclog.projections.query.kv_totals._ROWS_PER_HOLDER_AND_CELL": 1,
}


class Pipeline:
    """Producers stamp with the product's own clock, and a bad network carries their events."""

    def __init__(self, seed, recorder, crasher):
        self.happened = Counter()
        self._rng = rng = random.Random(seed)
        self._recorder, self._crasher = recorder, crasher
        self._rates = {name: rng.choice([0, 0.05, 0.2]) for name in ("lost", "doubled", "late")}
        self._fact_rate = rng.choice([0, 0.2])
        self._epochs, self._written, self._in_flight = [], [], []
        self._arrived, self._by_the_recorder, self._checkpoints = [], [], {}
        self._round = self._published = 0
        self._producers = [self._start(name) for name in ("a", "a-1", "é/#")[: rng.randint(2, 3)]]

    def run(self):
        rng = self._rng
        for name, size in _SMALL_SIZES.items():
            if rng.random() < 0.3:
                mock.patch(name, size).start()
        for number in range(_ROUNDS):
            for _ in range(rng.choice([3, 20, 50])):
                self._produce()
            self._deliver(everything=number == _ROUNDS - 1)
            for _ in range(rng.choice([0, 1, 1, 2])):
                self._crash_the_projector()
            if self._arrived and rng.random() < 0.6:
                rng.choice([self._ask, self._ask, self._make_checkpoint])()
        self._check_the_end()

    def _model(self):
        return Model(self._arrived + self._by_the_recorder)

    def _start(self, source):
        self._epochs.append((source, self._rng.randrange(2, 2**53)))
        stamper = Stamper(*self._epochs[-1])
        self._send(stamper, stamper.announce(self._round))
        return stamper

    def _produce(self):
        rng = self._rng
        stamper, luck = rng.choice(self._producers), rng.random()
        if luck < 0.04:
            self._restart(stamper, is_orderly=rng.random() < 0.5)
        elif luck < 0.1:
            self._send(stamper, stamper.announce(self._round))
        elif luck < 0.15:
            self._send(stamper, stamper.report(closing=False))
        else:
            [type_name] = rng.choices(list(_TYPES), list(_TYPES.values()))
            event = random_body(rng, type_name, self._epochs, self._fact_rate)
            causes = rng.choices(self._written[-12:], k=rng.choice([0, 0, 0, 1, 2]))
            stamper.lift(max([self._round << ROUND_BITS, *(each["clock"] for each in causes)]))
            event["causes"] = [id_of(cause) for cause in causes]
            self._send(stamper, stamper.stamp(event, EVENT_TYPES[type_name].topic))

    def _restart(self, stamper, is_orderly):
        self.happened["restarts"] += 1
        if is_orderly:
            self._send(stamper, stamper.report(closing=True))
        else:
            durable = stamper.seq - self._rng.randrange(4)
            self._in_flight = [
                event
                for event in self._in_flight
                if event["epoch"] != stamper.epoch or event["seq"] <= durable
            ]
        self._producers[self._producers.index(stamper)] = self._start(stamper.source)

    def _send(self, stamper, event):
        event["time"] = random_time(self._rng)
        self._written.append(event)
        if not self._befalls("lost"):
            self._in_flight.append(event)
        elif self._rng.random() < 0.5:
            stamper.drop_from(event["seq"])

    def _befalls(self, trouble):
        befalls = self._rng.random() < self._rates[trouble]
        self.happened[trouble] += befalls
        return befalls

    def _deliver(self, everything):
        arriving, waiting = [], []
        for event in self._in_flight:
            (waiting if not everything and self._befalls("late") else arriving).append(event)
            if self._befalls("doubled"):
                self._rng.choice([arriving, waiting]).append(event)
        self._rng.shuffle(arriving)
        append(self._recorder, arriving)
        self._arrived += arriving
        self._in_flight = waiting
        self._round = max([self._round, *(event.get("round", 0) for event in arriving)])
        self.happened["events"] += len(arriving)

    def _crash_the_projector(self):
        rng, home = self._rng, self._recorder.home
        step = rng.choice([*STEPS, "write a part", "commit"])
        times = rng.choice([1, 2, 5, 9] if "part" in step else [1, 1, 1, 2])
        with self._crasher.before(home, step, times):
            self._recorder.project(rebuild=rng.random() < 0.15)
        self.happened[f"crashes before: {step}"] += self._crasher.has_crashed
        # Until the next run, an analyst has the last catalog, whole.
        if self._published or (home / "state.duckdb").exists():
            with duckdb.connect(home / "state.duckdb", read_only=True) as analyst:
                ids = analyst.sql("SELECT id FROM events").fetchall()
                analyst.sql("SELECT count(*) FROM kv_history, allocation_history").fetchall()
            assert len(set(ids)) == len(ids) >= self._published, f"after a crash before: {step}"
            self._published = len(ids)

    def _random_position(self):
        event = self._rng.choice(self._arrived)
        by_clock = self._rng.choice([f"clock:{event['clock']}", id_of(event)])
        return self._rng.choice(["head", "stable", by_clock, f"past:{id_of(event)}"])

    def _ask(self):
        self.happened["queries"] += 1
        assert_agrees(self._recorder, self._model(), self._random_position())

    def _make_checkpoint(self):
        self.happened["checkpoints"] += 1
        name, position = f"c{len(self._checkpoints)}", self._random_position()
        model, end = self._model(), self._recorder.log.end()
        self._checkpoints[name] = cut = model.checkpoint(model.cut(position))
        made = self._recorder.create_checkpoint(name, position, allow_gaps=True)
        assert (made.digest, made.events_hash) == (model.at(cut).digest, model.events_hash(cut))
        self._by_the_recorder += appended_since(self._recorder, end)

    def _check_the_end(self):
        model = self._model()
        assert_agrees(self._recorder, model, "head")
        for name, cut in self._checkpoints.items():
            assert_agrees(self._recorder, model, f"checkpoint:{name}", cut)
            verdict = self._recorder.verify_checkpoint(name)
            assert verdict.ok, verdict.message
