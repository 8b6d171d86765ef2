"""The life of `Pipeline` in a home that is pruned at random, also with a crash on the way.

Every cut from the horizon on equals the model's, which forgets nothing. The exceptions are those of
docs/retention.md. An event or a void that reaches into the pruned stretch makes KV incomplete, and
a fact that only a pruned event held is free again. Even then a rebuild must change nothing.
"""

import logging
import shutil
from unittest import mock

from support.crashes import STEPS
from support.model import key_of
from support.model_checks import appended_since, assert_agrees
from support.pipeline import Pipeline

_TOPIC_OF = {"kv": "kv", "metric": "metrics"}
_CHANGES_STATE = ("kv.written", "kv.evicted", "kv.cleared")
_WHOLE_VIEWS = ("resource_history", "allocation_history", "fault_history", "kv_blocks")


class Retention(Pipeline):
    def __init__(self, seed, recorder, crasher):
        super().__init__(f"retention {seed}", recorder, crasher)
        self._horizons = {}
        # For each pruned event, its epoch's void and the events with its fact, as they were then.
        self._frozen = {}

    def run(self):
        # Pruning makes events fewer, and a void of pruned events warns.
        mock.patch.object(logging.getLogger("fabriclog"), "disabled", True).start()
        super().run()

    def _deliver(self, everything):
        super()._deliver(everything)
        if self._arrived and self._rng.random() < 0.7:
            self._prune()
        self._published = 0

    def _prune(self):
        rng, recorder = self._rng, self._recorder
        if rng.random() < 0.8:
            end = recorder.log.end()
            recorder.accept_gaps()
            self._by_the_recorder += appended_since(recorder, end)
        topics = rng.choice([["kv"], ["kv"], ["kv", "metrics"], ["metrics"]])
        position, before = f"clock:{rng.choice(self._arrived)['clock']}", self._head()
        plan = recorder.prune(*topics, before=position, dry_run=True)
        if rng.random() < 0.4:
            step, folder = rng.choice(list(STEPS)), rng.choice(["store", "base"])
            with self._crasher.before(recorder.home, step, rng.choice([1, 1, 3]), folder):
                recorder.prune(*topics, before=position)
            self.happened["crashes while pruning"] += self._crasher.has_crashed
            assert self._head() == before, f"after a crash before: {step}"
        recorder.prune(*topics, before=position)
        self.happened["prunings"] += 1
        self.happened["events pruned"] += plan.events
        self._freeze({each.topic: each.horizon or 0 for each in plan.topics})
        assert self._head() == before
        if rng.random() < 0.3:
            shutil.rmtree(recorder.home / "store")
            assert self._head() == before, "from the base and the log alone"

    def _head(self):
        with self._recorder.at() as state:
            views = [state.snapshot.rows(f"FROM {name} ORDER BY ALL") for name in _WHOLE_VIEWS]
            return state.digest, state.events, state.coverage.topics, views

    def _freeze(self, horizons):
        model, late = self._model(), self._late()
        self._horizons |= horizons
        for key, event in model.events.items():
            if event["clock"] <= horizons.get(_TOPIC_OF.get(event["type"].split(".")[0]), 0):
                # One that came too late stays without effect, whatever its void.
                was_void = key[:2] in model.voided or key in late
                self._frozen.setdefault(key, (was_void, _rivals(model, event)))

    def _late(self):
        return {
            key
            for key, event in self._model().events.items()
            if event["type"] in _CHANGES_STATE and key not in self._frozen
            if event["clock"] <= self._horizons.get("kv", 0)
        }

    def _is_disturbed(self, model, voided):
        """Whether the base differs from what its events would give now."""
        return any(key[:2] not in voided for key in self._late()) or any(
            was_void != (key[:2] in voided) and model.events[key]["type"] in _CHANGES_STATE
            for key, (was_void, _) in self._frozen.items()
        )

    def _has_freed_a_fact(self, model):
        return any(
            model.events[key].get("fact") and rivals != _rivals(model, model.events[key])
            for key, (_, rivals) in self._frozen.items()
        )

    def _random_position(self):
        horizon = max(self._horizons.values(), default=0)
        later = [each for each in self._arrived if each["clock"] >= horizon]
        return self._rng.choice(["head", f"clock:{self._rng.choice(later)['clock']}"])

    def _ask(self):
        self._assert_agrees(self._random_position())
        if (horizon := self._horizons.get("kv", 0)) > 1:
            with self._recorder.at(f"clock:{horizon - 1}") as state:
                assert not state.coverage.topics["kv"]

    def _assert_agrees(self, position, cut=None):
        model = self._model()
        if not self._frozen:
            assert_agrees(self._recorder, model, position, cut)
            return
        cut = cut or model.cut(position)
        with self._recorder.at(position) as state:
            found, notes = (state.digest, state.events, state.complete), state.coverage.notes
        if self._has_freed_a_fact(model):
            self.happened["queries after a fact was freed"] += 1
        elif self._is_disturbed(model, cut.voided):
            self.happened["queries on a disturbed base"] += 1
            expected = model.at(cut)
            assert found[0] == expected.digest or any("pruned" in note for note in notes)
        else:
            self.happened["queries on a base"] += 1
            expected = model.at(cut)
            assert found == (expected.digest, expected.events, expected.complete), (position, notes)

    def _make_checkpoint(self):
        model = self._model()
        if not (self._has_freed_a_fact(model) or self._is_disturbed(model, model.voided)):
            super()._make_checkpoint()

    def _check_the_end(self):
        self._assert_agrees("head")
        model, before = self._model(), self._head()
        for name, cut in self._checkpoints.items():
            verdict = self._recorder.verify_checkpoint(name)
            if self._frozen.keys() <= cut.keys and not self._has_freed_a_fact(model):
                self._assert_agrees(f"checkpoint:{name}", cut)
                assert verdict.ok or self._is_disturbed(model, cut.voided), verdict.message
            self.happened[f"checkpoints that are {verdict.changed or 'verified'}"] += 1
        if not self._has_freed_a_fact(model):
            assert [each for each in self._recorder.verify() if not each.ok] == []
        self._recorder.project(rebuild=True)
        assert self._head() == before, "after a rebuild"


def _rivals(model, event):
    fact = event.get("fact")
    sharing = (each for each in model.events.values() if fact and each.get("fact") == fact)
    return {(key_of(each), key_of(each)[:2] in model.voided) for each in sharing}
