"""The tables that the page replays. Their rows refer to each other by number."""

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.lookup import id_shortener
from fabriclog.replay.exports.page.budgets import Budget
from fabriclog.replay.exports.page.conditions import conditions, repairs, users
from fabriclog.replay.exports.page.inventory import Inventory
from fabriclog.replay.exports.page.packing import Json, pack, table_of
from fabriclog.replay.exports.page.stops import Stops
from fabriclog.replay.exports.page.times import stop_times
from fabriclog.replay.postmortem.causes.suspects import named
from fabriclog.replay.postmortem.outages import outages_of
from fabriclog.replay.window import Window
from fabriclog.schemas.ids import split_id

_VERDICTS = pa.schema(dict.fromkeys(("to_event", "verdict", "cause"), pa.string()))
_NAMING_A_RESOURCE = ("resource", "whole", "group", "member", "origin")
_HISTORIES = ("grants", "claims", "faults")


class Tables:
    """The cluster's history in a window. It is read once, and packed for any choice of stops."""

    def __init__(self, context: Context, window: Window, inventory: Inventory) -> None:
        self._context = context
        within = {"start": window.start}
        self._resources, self._members = inventory.resources(), inventory.members()
        self._jobs = self._read("jobs", within)
        self._spans = {
            "grants": self._read("grants", within, verdicts=self._verdicts()),
            "claims": self._read("claims", within),
            "faults": self._read("faults", within, repairs=repairs(context)),
            "conditions": conditions(context, window, inventory),
            "places": inventory.places(),
            "capacities": self._read("capacities"),
            "cut_offs": self._read("cut_offs"),
        }
        troubled = {
            *self._spans["faults"]["resource"].unique().to_pylist(),
            *self._spans["conditions"]["origin"].unique().to_pylist(),
        }
        # A host's users are those who claim it or its parts, and the page has the claims.
        self._spans["users"] = users(context.cluster, window, troubled - inventory.hosts)

    def packed(self, stops: Stops, budget: Budget) -> Json:
        tables = {
            name: stops.spans(table, keep_brief=budget.keeps_brief_spans and name in _HISTORIES)
            for name, table in self._spans.items()
        }
        brief = sum(
            self._spans[name].num_rows - tables[name].num_rows for name in ("grants", "faults")
        )
        faults, grants = tables["faults"], tables["grants"]
        mended = stops.first_from(faults["mended_clock"])
        jobs = self._jobs.filter(pc.is_in(self._jobs["id"], grants["job"].combine_chunks()))
        tables |= {
            "faults": faults.drop_columns("mended_clock").append_column("mended", mended),
            "resources": self._resources.drop_columns([] if budget.keeps_aliases else ["aliases"]),
            "members": self._members,
            "jobs": self._jobs if budget.keeps_brief_spans else jobs,
            "events": self._events(stops),
        }
        keys = {
            **dict.fromkeys(_NAMING_A_RESOURCE, self._resources["name"].combine_chunks()),
            **dict.fromkeys(("from_event", "to_event"), stops.events),
            "job": tables["jobs"]["id"].combine_chunks(),
            "grant": grants["from_event"].combine_chunks(),
        }
        return {
            # Clocks pass 2^53, so they travel as text.
            "clocks": [str(clock) for clock in stops.clocks],
            "times": stop_times(self._context, len(stops.clocks)),
            "events_total": stops.events_total,
            "brief_spans_left_out": brief,
            "has_aliases": budget.keeps_aliases,
            "counters": self._read("counters").to_pylist(),
            **{name: pack(_numbered(table, keys)) for name, table in tables.items()},
        }

    def _events(self, stops: Stops) -> pa.Table:
        labels = self._resources.select(["name", "label"])
        shorten = id_shortener(self._context.head)
        short = [str(split_id(shorten(event))[1]) for event in stops.events.to_pylist()]
        table = self._read("events", labels=labels)
        return table.append_column("short_epoch", pa.array(short, pa.string()))

    def _verdicts(self) -> pa.Table:
        """What `why` says of each release that was a failure."""
        cluster = self._context.cluster
        rows = {
            release: (release, verdict, cause and named(cluster, cause.root))
            for ending, verdict, cause, _ in outages_of(self._context).failures
            for release in ending.releases
        }
        return table_of(rows.values(), _VERDICTS)

    def _read(self, name: str, given: Json | None = None, **tables: pa.Table) -> pa.Table:
        return self._context.snapshot.arrow(sql_file(name, __package__), given, **tables)


def _numbered(table: pa.Table, keys: dict[str, pa.Array]) -> pa.Table:
    """Put row numbers in place of names. What the page does not have becomes null."""
    return pa.table(
        {
            name: pc.index_in(table[name], keys[name]) if name in keys else table[name]
            for name in table.column_names
        }
    )
