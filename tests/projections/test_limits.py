"""Past each limit of docs/guarantees.md: a clear refusal, under a memory cap."""

import gzip
import io
import json
import pickle
import zlib

import fastavro
import pytest

import fabriclog
from fabriclog.log.open_log import open_log
from fabriclog.producers.append.json_lines import LINE_LENGTH_MAX
from fabriclog.schemas.codec import single_object_header
from fabriclog.schemas.fast_avro import varint
from fabriclog.schemas.model import schema_text
from support import victims
from support.cli import Cli
from support.events import event, gpu, grant, note, write
from support.logs import append_raw
from support.victims import Victim

CAP_BYTES = 1 << 30
SACCT = "JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\n"


def line(**fields):
    return json.dumps(fields) + "\n"


def jobs_on(hostlist, count=1):
    when = "2026-03-01T00:00:00"
    return SACCT + "".join(
        f"{number}|RUNNING|{when}|{when}|Unknown|{hostlist}|cpu=1\n"
        for number in range(1, count + 1)
    )


def laughs():
    lists = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return POD + "l0: &l0 [ha]\n" + "".join(lists) + "spec: {nodeName: *l11, containers: *l11}\n"


def pickled_laughs():
    config = dict.fromkeys(range(2000), dict.fromkeys(range(2000), "ha" * 500))
    return pickle.dumps({"version": "2.4", "pg_config": config, "entries": []}, 2)


def deep_pickle():
    return (
        b"\x80\x02}(X\x09\0\0\0pg_config}X\7\0\0\0entries"
        + b"]" * 10**5
        + b"a" * (10**5 - 1)
        + b"u."
    )


def avro_block_of_zeros():
    sync = bytes(16)
    fastavro.writer(
        file := io.BytesIO(), json.loads(schema_text("kv")), [], "deflate", sync_marker=sync
    )
    block = zlib.compress(bytes(70 << 20), 1, -zlib.MAX_WBITS)
    return file.getvalue() + varint(1) + varint(len(block)) + block + sync


CASES = {
    "a large event": (
        "append",
        lambda: line(type="note", message="x" * 900_001),
        "the limit is 900,000",
    ),
    "a long list": (
        "append",
        lambda: line(type="kv.written", holder="h", blocks=[2**62] * 100_000),
        "the limit is 900,000",
    ),
    "a long name": (
        "append",
        lambda: line(type="kv.cleared", holder="h" * 1025),
        "1 to 1024 characters",
    ),
    "a long line": ("append", lambda: "x" * (LINE_LENGTH_MAX + 1), "longer than"),
    "a long number": (
        "append",
        lambda: '{"type": "note", "seq": ' + "9" * 10**6 + "}",
        "too many digits",
    ),
    "a huge clock": ("append", lambda: json.dumps(note(f"s#1@{2**62}")), "below 2^62"),
    "a deep event": ("append", lambda: '{"attrs": ' + "[" * 10**6, "nested too deeply"),
    "deep JSON": (
        "import",
        lambda: '{"apiVersion": "v1", "kind": "List", "items": ' + "[" * 10**6,
        "nested",
    ),
    "deep YAML": ("import", lambda: POD + "spec: " + "[" * 10**5, "nesting"),
    "YAML aliases": ("import", laughs, "alias"),
    "a deep pickle": ("import", deep_pickle, "must be a list of objects"),
    "a pickle that repeats itself": ("import", pickled_laughs, "unfolds to more than"),
    "a wide hostlist": (
        "import",
        lambda: jobs_on("n[1-99999]x[1-99999]"),
        "more than 100,000 hosts",
    ),
    "many wide hostlists": (
        "import",
        lambda: jobs_on("n[1-99999]", 1000),
        "more than 2,000,000 hosts",
    ),
    "a gzip bomb": (
        "import",
        lambda: gzip.compress(b"\n" * (1 << 24)) * 100,
        "unpacks to more than",
    ),
    "an Avro bomb": ("import", avro_block_of_zeros, "more than 64 MiB"),
}


def under_the_cap(tmp_path, *arguments):
    errors, arguments = tmp_path / "errors", [*arguments, "--home", tmp_path / "home"]
    crashed, told = Victim(tmp_path, victims.measured_command, errors, arguments).finish()
    assert not crashed, errors.read_text()
    [(status, peak_bytes)] = told
    assert peak_bytes < CAP_BYTES
    return status, " ".join(errors.read_text().split())


@pytest.mark.parametrize("case", CASES)
def test_what_is_past_a_limit_is_refused_and_nothing_is_written(tmp_path, case):
    command, make, cause = CASES[case]
    content = make()
    (path := tmp_path / "input_0").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    status, errors = under_the_cap(tmp_path, command, path)
    assert (status, cause in errors, len(errors) < 500) == (2, True, True), errors[:1000]
    assert not (tmp_path / "home").exists()


def test_a_record_that_claims_endless_items_is_rejected_beside_a_sound_one(tmp_path):
    Cli(tmp_path / "home").append(write("s#1@1", 7))
    log = open_log(tmp_path / "home")
    [sound] = next(log.read({}, log.end())).values.to_pylist()
    start = len(single_object_header("kv"))
    # In turn, each byte becomes a count or a length of 2^40.
    claims = [sound[:at] + varint(2**40) + sound[at + 1 :] for at in range(start, len(sound))]
    append_raw(log, "kv", claims)
    log.close()
    assert under_the_cap(tmp_path, "project")[0] == 0
    assert Cli(tmp_path / "home").value("SELECT count(*) FROM rejects") > len(claims) // 2
    assert (7,) in Cli(tmp_path / "home").rows("SELECT block::INT FROM kv_blocks WHERE block = 7")


def test_huge_numbers_from_one_source_do_not_stop_the_others(tmp_path):
    cli, top = Cli(tmp_path / "home"), 2**62 - 1
    cli.append(
        gpu("s#1@1", "g"),
        grant("s#2@2", "a", "g", job="j"),
        event(f"bad#1@{top - 3}", "round.announced", round=2**42 - 1),
        event(f"bad#2@{top - 2}", "job.saved", job="j", save="s", rank=0, ranks=2**62, step=1),
        note(f"bad#{top}@{top}", f"other/1#{top}", time="9999-12-31T23:59:59Z"),
    )
    with fabriclog.open(cli.home) as recorder, recorder.producer("good") as producer:
        assert producer.note("goes on", causes=[f"bad/1#{top}"]).clock < 2**53
    for command in (
        ["state"],
        ["state", "--at", "stable"],
        ["state", "--at", f"past:bad/1#{top}"],
        ["findings"],
        ["incident"],
        ["report"],
        ["export", "html", "--output", tmp_path / "page.html"],
        ["checkpoint", "create", "c", "--allow-gaps"],
    ):
        status, errors = under_the_cap(tmp_path, *command)
        assert status == 0, (command, errors)


def test_cycles_are_findings_and_every_question_ends(tmp_path):
    def inside(stamp, name, **fields):
        return event(stamp, "resource.declared", resource=name, kind="node", **fields)

    cli = Cli(tmp_path)
    cli.append(
        inside("s#1@1", "n1", parent="n2"),
        inside("s#2@2", "n2", parent="n1"),
        inside("s#3@3", "d1", domains=["d2"]),
        inside("s#4@4", "d2", domains=["d1"], parent="d2"),
        gpu("s#5@5", "g", parent="n1", domains=["d1"]),
        grant("s#6@6", "a", "g", job="j", causes=["t/1#2"]),
        event("t#1@7", "fault.raised", fault="f", resource="n2", causes=["s/1#6"]),
        note("t#2@8", "t/1#1"),
        note("u#1@9", "u/1#1"),
    )
    found = {
        (each["kind"], each["subject"]) for each in cli.json("findings") if "cycle" in each["kind"]
    }
    assert found == {
        ("containment_cycle", "n1"),
        ("containment_cycle", "d1"),
        ("cause_cycle", "s/1#6"),
        ("cause_cycle", "u/1#1"),
    }
    assert cli.json("impact", "d2")["jobs"] == cli.json("impact", "n2")["jobs"] == ["j"]
    for command in (["why", "j"], ["incident"], ["report"], ["state", "--at", "past:t/1#2"]):
        cli.ok(*command)
