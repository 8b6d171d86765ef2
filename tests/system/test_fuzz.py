"""Harmed input gives a result or our own error. FABRICLOG_TEST_SEEDS runs more of it."""

import json
import pickle
import random
from contextlib import closing, suppress
from types import SimpleNamespace

import msgspec
import pyarrow as pa
import pytest

import fabriclog
from fabriclog.log.kafka.settings import parse_settings
from fabriclog.log.open_log import open_log
from fabriclog.producers.append.append_lines import append_lines
from fabriclog.producers.clock.tokens import read_causes, to_token
from fabriclog.producers.importers.kv.frames import Unreadable, read_batch
from fabriclog.producers.importers.registry import installed_formats
from fabriclog.replay.detectors.thresholds import default_text, read_thresholds
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.tables import to_json_events, to_tables
from fabriclog.schemas.validation import check_event
from support import job_logs
from support.cli import Cli
from support.histories import random_history, seeds
from support.model_checks import append
from support.mutations import mutate
from support.paths import TESTS
from support.shared import SAMPLES

CORPUS = TESTS / "corpus"
TRIES = 150
OPTIONS = {
    "allocations": {"map": "allocation=id,start=began,end=ended,gpus=cards,resource=hosts"},
    "faults": {"map": "resource=host,start=began,end=ended"},
}
SHARED_OPTIONS = {
    "observed_at": "2026-03-10T00:00Z",
    "boot_time": "2026-03-01T00:00Z",
    "host": "h",
    "job": "j",
}
KV_BATCH = msgspec.msgpack.encode(
    [
        1773000000.5,
        [
            ["BlockStored", [1, b"\x07" * 32], None, [5, 6], 16, None, "GPU"],
            {"type": "BlockRemoved", "block_hashes": [1], "medium": "GPU"},
            ["AllBlocksCleared"],
        ],
        0,
    ]
)
JOB_OUTPUT = (
    job_logs.joined(4)
    + job_logs.steps(1, 3)
    + job_logs.saved(3)
    + job_logs.uncaught(1, "KeyError: 1")
    + job_logs.timed_out(0)
    + job_logs.dump_signal(2, 69, 69)
    + "srun: error: gpu01: task 3: Killed\n"
    + job_logs.failed(1, 1)
    + job_logs.slurm(" DUE TO TIME LIMIT")
)
COLLECTIVES = {
    "version": "2.4",
    "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1]"}},
    "entries": [
        {
            "record_id": number,
            "pg_id": 0,
            "process_group": ["0", "default_pg"],
            "collective_seq_id": number + 1,
            "p2p_seq_id": 0,
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": 1773000000 * 10**9 + number,
            "state": state,
            "is_p2p": False,
            "timeout_ms": 600_000,
        }
        for number, state in enumerate(["completed", "scheduled"])
    ],
}


def each_mutation(content, tries=TRIES):
    for seed in seeds(1):
        rng = random.Random(seed)
        yield from (mutate(rng, content) for _ in range(tries))


def assert_survives(content, read, tries=TRIES, refusal=fabriclog.InvalidInput):
    read(content)
    refused = 0
    for harmed in each_mutation(content, tries):
        try:
            read(harmed)
        except refusal:
            refused += 1
        except Exception as error:
            error.add_note(f"given {harmed[:3000]!r}")
            raise
    return refused


def importing(folder, **options):
    """Into no home, so that no projection is run. What it would append must decode."""
    codec = Codec()

    def keep(batches):
        for batch in batches:
            assert codec.decode(batch.topic, batch.values).rejects == {}

    recorder = SimpleNamespace(exists=False, log=SimpleNamespace(codec=codec, append=keep))

    def read(content):
        (path := folder / "dump_0").write_bytes(content)
        return fabriclog.import_files(recorder, path, **SHARED_OPTIONS, **options)

    return read


def corpus():
    frames = ["", "00" * 8, KV_BATCH.hex()]
    return {path.name: path.read_bytes() for path in CORPUS.iterdir()} | {
        "kv-events.jsonl": json.dumps({"frames_hex": frames}).encode() + b"\n",
        "flight-recorder.json": json.dumps(COLLECTIVES).encode(),
        "flight-recorder.pickle": pickle.dumps(COLLECTIVES, 2),
        "job-output.log": JOB_OUTPUT.encode(),
    }


def test_the_corpus_has_every_format():
    assert {name.partition(".")[0] for name in corpus()} | {"avro"} == set(installed_formats())


@pytest.mark.parametrize("name", sorted(corpus()))
def test_an_importer(tmp_path, name):
    format = name.partition(".")[0]
    read = importing(tmp_path, format=format, **OPTIONS.get(format, {}))
    assert read(corpus()[name]).added
    assert_survives(corpus()[name], read)


@pytest.mark.parametrize(
    "path",
    sorted(
        p
        for p in SAMPLES.glob("*/*")
        if p.is_file() and p.suffix != ".md" and p.parent.name not in ("LICENSES", "chrome-trace")
    ),
    ids=lambda path: path.name,
)
def test_a_real_file_recognised_by_its_content(tmp_path, path):
    def read(content):
        with suppress(fabriclog.InvalidInput):
            importing(tmp_path)(content)

    content = path.read_bytes()
    assert_survives(content[: content.find(b"\n", 12_000) + 1 or 12_000], read, tries=8)


def test_an_avro_file(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        append(recorder, random_history("avro", loss=0).whole[:8])
    Cli(tmp_path / "home").ok("export", "avro", "--output", tmp_path / "window.avro")
    assert assert_survives((tmp_path / "window.avro").read_bytes(), importing(tmp_path), 60)


def test_json_lines(tmp_path):
    with closing(open_log(tmp_path, create=True)) as log:

        def read(content):
            lines = content.decode(errors="replace").splitlines()
            append_lines(lambda: log, lines, name="input", source="cli", clock_of=lambda _: {})

        for event in random_history("lines").whole[:30]:
            assert_survives(json.dumps(event).encode(), read, 15)
        for records in log.read({}, log.end()):
            assert log.codec.decode(records.topic, records.values).rejects == {}


def test_the_decoder_keeps_sound_records_beside_harmed_ones():
    codec = Codec()
    for topic, table in to_tables(map(check_event, random_history("decoder").whole)).items():
        sound = codec.encode(topic, table).to_pylist()
        harmed = [each for record in sound[:10] for each in each_mutation(record, 40)]
        decoded, rejects = codec.decode(topic, pa.array([*harmed, None, *sound], pa.binary()))
        assert len(harmed) // 4 < len(rejects) == len(harmed) + 1 + len(sound) - len(decoded)
        assert decoded[-len(sound) :].equals(table)
        for event in to_json_events(decoded):
            assert event["seq"] > 0


def test_kv_frames():
    assert assert_survives(KV_BATCH, read_batch, 3000, Unreadable)


def test_tokens_urls_and_thresholds(tmp_path):
    def thresholds(content):
        (tmp_path / "config").write_bytes(content)
        read_thresholds(tmp_path / "config")

    def text(read):
        return lambda content: read(content.decode(errors="replace"))

    token = to_token(fabriclog.EventId("a b/é", 7, 9, 2**52))
    url = b"kafka://a:1,[::1]:2/p?partitions=3&timeout=1.5s&kv_retention=7d&replication=2"
    assert assert_survives(token.encode(), text(read_causes), 1000)
    assert assert_survives(url, text(parse_settings), 1000)
    assert assert_survives(default_text().encode(), thresholds)


@pytest.mark.parametrize("seed", seeds(1))
def test_every_question_has_an_answer_on_a_senseless_history(tmp_path, seed):
    """Its clocks, causes and parents contradict each other, and its numbers are extreme."""
    rng, cli = random.Random(seed), Cli(tmp_path / "home")
    cli.append(*random_history(f"questions {seed}", void=0).delivered)
    ids = [each for (each,) in cli.rows("SELECT id FROM events ORDER BY id")]
    at = ["--at", rng.choice(["head", "stable", rng.choice(ids), f"past:{rng.choice(ids)}"])]
    for command in (["state", *at], ["findings", *at], ["report"], ["replay"], ["diff", "clock:1"]):
        cli.ok(*command, "--format", rng.choice(["table", "json", "csv"]))
    for kind in ("html", "perfetto", "shiviz"):
        cli.ok("export", kind, "--output", tmp_path / kind)
    names = ["j1", "a1", "g1", "rack", "f1", "l1", rng.choice(ids)]
    for command in (
        ["incident"],
        *([verb, rng.choice(names)] for verb in ("why", "impact", "history")),
    ):
        assert cli.run(*command).exit_code in (0, 2)


def test_positions(tmp_path):
    with fabriclog.open(tmp_path, create=True) as recorder:
        append(
            recorder,
            [
                {
                    "source": "s",
                    "epoch": 1,
                    "seq": 1,
                    "clock": 5,
                    "type": "note",
                    "message": "",
                    "time": 5,
                }
            ],
        )
        with recorder.at() as state:

            def read(content):
                state.at(content.decode(errors="surrogateescape")).close()

            for position in (b"clock:5", b"time:2026-03-12T03:10Z", b"past:s/1#1"):
                assert assert_survives(position, read, 25)
