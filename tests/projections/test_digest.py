"""The published vectors, which the separate model in support/ made."""

import json

import fabriclog
from fabriclog.projections.query.digest import events_hash
from fabriclog.projections.store.canonical import canonical_event, canonical_row
from fabriclog.schemas.model import EVENT_TYPES
from support.events import add
from support.paths import ROOT

VECTORS = json.loads((ROOT / "docs/digest-vectors.json").read_text())


def test_the_engine_gives_the_published_forms_and_hashes(tmp_path):
    with fabriclog.open(tmp_path, create=True) as recorder:
        add(recorder, *(vector["event"] for vector in VECTORS["events"]))
        with recorder.at() as state:
            for vector in VECTORS["events"]:
                topic = EVENT_TYPES[vector["event"]["type"]].topic
                query = f"SELECT {canonical_event(topic)} FROM store.{topic}_events WHERE seq = ?"
                assert state.head.value(query, [vector["event"]["seq"]]) == vector["canonical"]
            for view, forms in VECTORS["rows"].items():
                rows = state.head.rows(f"SELECT {canonical_row(view)} FROM {view} ORDER BY 1")
                assert [form for (form,) in rows] == forms
            assert events_hash(state.head) == VECTORS["events_hash"]
            assert state.digest == VECTORS["digest"]
