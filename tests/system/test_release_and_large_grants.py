"""Readers that know nothing of parts take none of them for a grant."""

import io
import json

import fastavro
import pytest

import fabriclog
from support.events import grant, rows
from support.large_grants import in_parts, wide_claims
from support.logs import encoded, raw_values
from support.paths import ROOT
from support.release_code import Release

WHAT_THE_RELEASE_SEES = """
    import json
    home, log = args[0], args[1] or None
    with fabriclog.open(home, log) as recorder, recorder.at("head") as state:
        views = ("allocation_history", "queue_history", "rejects", "gaps")
        found = {view: state.sql(f"FROM {view}").to_pylist() for view in views}
    with fabriclog.subscribe(home, log, topics="allocations", follow=False) as feed:
        found["subscription"] = [type(item).__name__ for item in feed]
    with open(args[2], "w") as file:
        json.dump(found, file, default=str)
"""


@pytest.fixture(params=["embedded", "kafka"])
def url(request):
    return request.getfixturevalue("kafka_url") if request.param == "kafka" else None


@pytest.fixture
def recorder(tmp_path, url):
    """A large request, its grant and a small grant, not yet projected."""
    with fabriclog.open(tmp_path / "home", url, create=True) as opened:
        with opened.producer("sched") as producer:
            producer.allocation_requested("big", wide_claims())
            producer.allocation_granted("big", wide_claims())
            producer.allocation_granted("small", wide_claims(1))
        yield opened


def test_the_release_skips_a_large_grant_and_its_store_is_then_mended(recorder, url, tmp_path):
    output = tmp_path / "seen.json"
    Release(tmp_path / "release").run(WHAT_THE_RELEASE_SEES, recorder.home, url or "", output)
    seen = json.loads(output.read_text())

    assert [row["allocation"] for row in seen["allocation_history"]] == ["small"]
    assert seen["queue_history"] == seen["rejects"] == seen["gaps"] == []
    assert seen["subscription"] == [*["UnknownEvent"] * 6, "AllocationGranted"]

    with recorder.at("head") as state:
        assert not state.complete
        assert "run `fabriclog project --rebuild`" in state.coverage.notes[0]
    recorder.project(rebuild=True)
    assert rows(recorder, "SELECT count(*) FROM allocations") == [(1001,)]
    with recorder.at("head") as state:
        assert state.complete


def test_a_plain_avro_consumer_with_the_first_schema_sees_only_the_small_grant(recorder):
    released = ROOT / "schemas" / "avro" / "released"
    schemas = [json.loads(file.read_text()) for file in sorted(released.glob("allocations.v*"))]
    forms = map(fastavro.schema.to_parsing_canonical_form, schemas)
    prints = (bytes.fromhex(fastavro.schema.fingerprint(form, "CRC-64-AVRO")) for form in forms)
    writers = dict(zip(prints, schemas, strict=True))
    events = [
        fastavro.schemaless_reader(io.BytesIO(value[10:]), writers[value[2:10]], schemas[0])
        for value in raw_values(recorder.log, ["allocations"])
    ]

    known = ("allocation.requested", "allocation.granted", "allocation.released")
    assert len(events) == 7
    assert [each["allocation"] for each in events if each["type"] in known] == ["small"]


def test_a_small_grant_is_the_record_that_the_release_writes_even_beside_parts(tmp_path):
    small, output = grant("s#4@14", "a", "g", job="j"), tmp_path / "record"
    script = """
        import json
        from fabriclog.schemas.codec import Codec
        from fabriclog.schemas.tables import to_table
        [record] = Codec().encode("allocations", to_table("allocations", [json.loads(args[0])]))
        with open(args[1], "wb") as file:
            file.write(record.as_py())
    """
    Release(tmp_path / "release").run(script, json.dumps(small), output)

    assert encoded([small]) == encoded([*in_parts(), small])[-1:] == [output.read_bytes()]
