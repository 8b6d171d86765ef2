"""Runs the folds over what has changed.

There is one algorithm. Each touched key is wound back to the lowest clock that changed: the spans
that reach that clock are retracted, those that were open then become `seeds`, and the key's events
from then on are the `steps`. Events in order wind nothing back. A late event, a void, a rebuild
and a cut that leaves events out differ only in which events count as changed.

Nothing winds KV back to its horizon or below, as the events that made those spans are pruned. An
event that arrives for that stretch is shadowed, and a void changes only what came later.
"""

import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fabriclog.projections.folds import large_grants
from fabriclog.projections.folds.engine import Engine, Shard
from fabriclog.projections.folds.kv_shard import CHANGES_STATE, KvShard
from fabriclog.projections.folds.shard import FOLDS, SPANS, FoldShard, Refolded
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database, sql_file
from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.retractions import overlapping
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TOO_LATE, events_table
from fabriclog.schemas.model import PART_TYPE, TOPICS

__all__ = ["FOLDS", "Refolder"]

# More changed events than this are folded in shards, which bounds the memory.
_STEPS_PER_SHARD = 2_000_000
# The KV fold keeps an event in a fifth of the memory, and a block in an eighth of that.
_KV_STEPS_PER_STEP, _BLOCKS_PER_KV_STEP = 5, 8
_STEPS_WORTH_HANDING_OVER = 20_000


class Refolder:
    """Makes a store's spans agree with the events of a cut.

    `changed` has, for each topic, subqueries for the events whose effect may differ from what the
    spans reflect. If it has all rows from `new_from` on, saying so spares a check of each.
    """

    def __init__(
        self,
        db: Database,
        store: Store,
        cut: Cut,
        changed: dict[str, list[str]],
        *,
        new_from: int | None = None,
    ) -> None:
        self._new_from = new_from
        self._db = db
        self._store = store
        self._cut = cut
        self._changed = {topic: list(changed.get(topic, [])) for topic in TOPICS}
        self._done: set[str] = set()
        self._begun: dict[str, Iterator[Refolded]] = {}
        db.keep("touched_resources", "SELECT '' AS resource, 0::BIGINT AS since WHERE false")
        self._kv_horizon = store.horizons.get("kv", 0)
        self._shadow_late()
        self._update_partial()
        self._update_shadowed()

    def begin(self, topic: str, engine: Engine, kv_steps: list[pa.RecordBatch] | None) -> None:
        """Hand a large fold to the engine, to run while the caller does the others.

        `kv_steps` are those of all new KV events, if they are at hand.
        """
        shards, steps = self._shards(topic, engine.width(), kv_steps)
        # Any other change, such as a void, is told by tables that only this database has.
        is_handed_over = not self._changed_old(topic) and steps >= _STEPS_WORTH_HANDING_OVER
        self._begun[topic] = engine.fold(shards) if is_handed_over else self._fold_here(shards)

    def refold_all(self) -> None:
        # KV comes last, as an engine may still be at it.
        for name in ("overcommit", "faults", "kv"):
            self.refold(name)

    def refold(self, name: str) -> None:
        """A fold by its topic, or `overcommit`. A second call does nothing."""
        if name in self._done:
            return
        if name == "overcommit":
            self.refold("topology")
            self.refold("allocations")
        with self._db.joining_as_written():
            if name == "overcommit":
                self._refold_overcommit()
            else:
                self._refold(name)
        self._done.add(name)

    def _changed_events(self, topic: str) -> str:
        return _union(self._changed[topic])

    def _changed_old(self, topic: str) -> list[str]:
        """The changes other than the new rows."""
        if self._new_from is None:
            return self._changed[topic]
        new = self._cut.inside(self._store.scan(events_table(topic), from_row=self._new_from))
        return [rows for rows in self._changed[topic] if rows != new]

    def _unvoided(self, topic: str, **bounds: Any) -> str:
        events = self._cut.inside(self._store.scan(events_table(topic), **bounds))
        if not self._store.count("voided"):
            return events
        return f"(FROM {events} ANTI JOIN {self._store.scan('voided')} USING (source, epoch))"

    def _effective(self, topic: str, **bounds: Any) -> str:
        events = self._unvoided(topic, **bounds)
        if not self._store.count("shadowed"):
            return events
        shadowed = self._store.scan("shadowed")
        return f"(FROM {events} AS e ANTI JOIN {shadowed} AS s ON s.event_row = e.row_id)"

    def _shadow_late(self) -> None:
        """Shadow the KV events that would change the state at or below the horizon."""
        if self._kv_horizon and self._changed["kv"]:
            late = (
                f"SELECT DISTINCT row_id AS event_row, '{TOO_LATE}' AS fact"
                f" FROM {self._changed_events('kv')}"
                f" WHERE clock <= {self._kv_horizon} AND {CHANGES_STATE}"
            )
            new = f"FROM ({late}) ANTI JOIN {self._store.scan('shadowed')} USING (event_row)"
            self._store.append("shadowed", self._db.arrow(new))

    def _update_partial(self) -> None:
        """Shadow, under no fact, each closing event of a large grant that lacks a part.

        A closing event counts as changed when one of its parts has.
        """
        db, store, topic = self._db, self._store, "allocations"
        if not self._changed[topic]:
            return
        changed = f"{self._changed_events(topic)} WHERE {large_grants.IS_SPLIT}"
        touched = f"SELECT DISTINCT source, epoch, {large_grants.CLOSING_SEQ} AS seq FROM {changed}"
        if not db.keep("touched_closings", touched):
            return
        self._changed[topic].append(
            f"(FROM {self._cut.inside(store.scan(events_table(topic)))}"
            " SEMI JOIN touched_closings USING (source, epoch, seq))"
        )
        events = self._unvoided(topic)
        db.keep(
            "partial",
            f"SELECT row_id AS event_row, NULL::VARCHAR AS fact FROM {events}"
            f" ANTI JOIN {large_grants.whole_closings(events, events)} USING (source, epoch, seq)"
            f" WHERE {large_grants.IS_CLOSING}",
        )
        mended = f"SELECT row_id FROM {self._partial()} ANTI JOIN partial USING (event_row)"
        broken = db.arrow(f"FROM partial ANTI JOIN {self._partial()} USING (event_row)")
        store.retract("shadowed", db.arrow(mended)["row_id"])
        store.append("shadowed", broken)

    def _partial(self) -> str:
        return f"(FROM {self._store.scan('shadowed')} WHERE fact IS NULL)"

    def _update_shadowed(self) -> None:
        """Of the events that share a changed fact, shadow all but the first."""
        db, store = self._db, self._store
        facts = [
            f"SELECT fact FROM {self._changed_events(topic)} WHERE fact IS NOT NULL"
            for topic in TOPICS
            if self._changed[topic]
        ]
        if not facts or not db.keep("touched_facts", " UNION ".join(facts)):
            return
        # A grant that lacks a part does not hold its fact, so that a second import can mend it.
        not_partial = f" AS e ANTI JOIN {self._partial()} AS p ON p.event_row = e.row_id"
        holders = [
            f"SELECT '{topic}' AS topic, row_id, fact, source, epoch, seq, clock"
            f" FROM {self._unvoided(topic)}{not_partial if topic == 'allocations' else ''}"
            f" WHERE fact IS NOT NULL AND type NOT IN ('source.voided', '{PART_TYPE}')"
            + (f" AND clock > {self._kv_horizon}" if topic == "kv" else "")
            for topic in TOPICS
        ]
        holders.append(
            f"SELECT NULL, NULL, fact, source, epoch, seq, clock FROM {store.scan('pruned_winners')}"
        )
        db.define("fact_holders", " UNION ALL ".join(holders))
        db.define("shadowed", f"FROM {store.scan('shadowed')}")
        if not db.keep("fact_changes", sql_file("facts", __package__)):
            return
        store.retract("shadowed", db.arrow("FROM fact_changes WHERE row_id NOT NULL")["row_id"])
        store.append("shadowed", db.arrow("FROM fact_changes WHERE row_id IS NULL"))
        for (topic,) in db.rows("SELECT DISTINCT topic FROM fact_changes WHERE topic NOT NULL"):
            self._changed[topic].append(
                f"(FROM {store.scan(events_table(topic))} AS e"
                " SEMI JOIN fact_changes AS f ON f.event_row = e.row_id)"
            )

    def _shards(
        self, topic: str, width: int = 1, kv_steps: list[pa.RecordBatch] | None = None
    ) -> tuple[list[Shard], int]:
        """The work of a fold, and how many steps it has."""
        if not self._changed[topic]:
            return [], 0
        if topic == "kv":
            return self._kv_shards(width, kv_steps)
        changed = self._changed_events(topic)
        [(steps, since)] = self._db.rows(f"SELECT count(*), min(clock) FROM {changed}")
        if since is None:
            return [], 0
        old = self._effective(topic, from_clock=since, before_row=self._new_from)
        new = None if self._new_from is None else self._effective(topic, from_row=self._new_from)
        spans = {table: self._store.scan(f"{topic}_{table}", from_clock=since) for table in SPANS}
        parts = self._parts_since(since) if topic == "allocations" else None
        count = _shard_count(steps, width, _STEPS_PER_SHARD)
        return [
            FoldShard(topic, number, count, changed, spans, old, new, parts)
            for number in range(count)
        ], steps

    def _kv_shards(
        self, width: int, at_hand: list[pa.RecordBatch] | None
    ) -> tuple[list[Shard], int]:
        store, new_from = self._store, self._new_from
        changed_old, files = self._changed_old("kv"), self._new_kv_files()
        is_step = f"{CHANGES_STATE} AND clock > {self._kv_horizon}"
        changed = f"{self._changed_events('kv')} WHERE {is_step}"
        new: list[pa.RecordBatch] | list[Part] | str | None = files
        if files and at_hand is not None:
            new = [steps for steps in at_hand if steps.num_rows]
        elif not files and new_from is not None:
            new = self._effective("kv", from_row=new_from)
        if files and not changed_old:
            # Counting blocks would read them all. Each takes eight bytes of its file.
            blocks = sum((store.folder / part.file).stat().st_size for part in files) // 8
            [(events, since)] = self._db.rows(f"SELECT count(*), min(clock) FROM {changed}")
        else:
            query = f"SELECT count(*), min(clock), coalesce(sum(len(blocks)), 0) FROM {changed}"
            [(events, since, blocks)] = self._db.rows(query)
        if since is None:
            return [], 0
        steps = events + blocks // _BLOCKS_PER_KV_STEP
        count = _shard_count(steps, width, _STEPS_PER_SHARD * _KV_STEPS_PER_STEP)
        has_old = any(
            new_from is None or part.first_row < new_from
            for part in store.parts("kv_events", from_clock=since)
        )
        shard = KvShard(
            number=0,
            of=count,
            folder=store.folder,
            new_events=new,
            changed=f"(FROM {_union(changed_old)} WHERE {is_step})" if changed_old else None,
            old_events=self._effective("kv", from_clock=since, before_row=new_from)
            if has_old
            else None,
            open_parts=store.parts("kv_open"),
            open_retractions=store.retractions("kv_open"),
            ended={
                table: store.scan(f"kv_{table}", from_clock=since)
                for table in ("closed", "unmatched")
                if store.parts(f"kv_{table}", from_clock=since)
            },
        )
        return [shard._replace(number=number) for number in range(count)], steps

    def _new_kv_files(self) -> list[Part] | None:
        """The files of the new KV events, if all that they have is new and takes effect."""
        store, first = self._store, self._new_from
        if first is None or self._cut != Cut():
            return None
        files = store.parts("kv_events", from_row=first)
        if not files or files[0].first_row < first:
            return None
        if overlapping(store.retractions("kv_events"), first, files[-1].last_row):
            return None
        if store.count("voided") or store.count("shadowed"):
            effective = self._db.value(
                f"SELECT count(*) FROM {self._effective('kv', from_row=first)}"
            )
            return files if effective == sum(part.rows for part in files) else None
        return files

    def _parts_since(self, clock: int) -> str | None:
        """Where to look for parts, if any large grant from this clock on may need them."""
        recent = self._store.scan("allocations_events", from_clock=clock)
        if self._db.rows(f"SELECT 1 FROM {recent} WHERE {large_grants.IS_CLOSING} LIMIT 1"):
            return self._cut.inside(self._store.scan("allocations_events"))
        return None

    def _refold(self, topic: str) -> None:
        results = self._begun.pop(topic, None) or self._fold_here(self._shards(topic)[0])
        for refolded in results:
            for table, row_ids in refolded.stale.items():
                self._store.retract(f"{topic}_{table}", row_ids)
            for table, rows in refolded.fresh.items():
                self._store.append(f"{topic}_{table}", rows)
            if refolded.resources is not None:
                self._db.register("resources_of_shard", refolded.resources)
                self._db.run("INSERT INTO touched_resources FROM resources_of_shard")

    def _fold_here(self, shards: list[Shard]) -> Iterator[Refolded]:
        return (result for shard in shards for result in shard.refold(self._db))

    def _refold_overcommit(self) -> None:
        db, store = self._db, self._store
        if (since := db.value("SELECT min(since) FROM touched_resources")) is None:
            return
        for name, topic in (("resource_spans", "topology"), ("allocation_spans", "allocations")):
            closed = store.scan(f"{topic}_closed", from_clock=since)
            spans = f"(FROM {store.scan(f'{topic}_open')} UNION ALL BY NAME FROM {closed})"
            db.define(name, f"FROM {self._cut.up_to_clock(spans, 'from_clock')}")
        db.keep("scope", sql_file("overcommit_scope", __package__))
        stale = db.arrow(
            f"SELECT row_id FROM {store.scan('overcommit', from_clock=since)}"
            " JOIN scope USING (resource) WHERE clock >= judged_since"
        )
        store.retract("overcommit", stale["row_id"])
        store.append("overcommit", db.arrow(sql_file("overcommit", __package__)))


def _union(subqueries: list[str]) -> str:
    return "(" + " UNION ALL ".join(f"FROM {rows}" for rows in subqueries) + ")"


def _shard_count(steps: int, width: int, steps_max: int) -> int:
    """Enough shards to bound the memory, and to use the engine's width where that is worth it."""
    return max(1, min(width, steps // _STEPS_WORTH_HANDING_OVER), math.ceil(steps / steps_max))
