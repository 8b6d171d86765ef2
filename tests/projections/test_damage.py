"""Flipped bits and cut-off files, in the log and in the store."""

import os
import random
import shutil
from collections import Counter
from contextlib import closing

import duckdb
import pytest

import fabriclog
from fabriclog.log.embedded import PAGE_BYTES
from fabriclog.log.open_log import open_log
from fabriclog.log.salvage import intact_records
from support.cli import Cli, run
from support.events import add, gpu, grant, note, write
from support.histories import seeds

EVENTS = 120


def flip(path, place, bit=0):
    """As a failing disk would: the file's times stay."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[place] ^= 1 << bit
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path):
    os.truncate(path, path.stat().st_size * 2 // 3)


@pytest.fixture(scope="module")
def sound_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("damage")
    with fabriclog.open(home, create=True) as recorder:
        add(recorder, gpu("s#1@1", "g"), grant("s#2@2", "a", "g"))
        for seq in range(3, EVENTS, 2):
            text = f"<{seq}>" + "x" * (20_000 if seq == 51 else 2000)
            add(
                recorder, note(f"s#{seq}@{seq}", message=text), write(f"s#{seq + 1}@{seq + 1}", seq)
            )
        with recorder.at() as state:
            return home, state.digest


@pytest.fixture
def cli(sound_home, tmp_path):
    return Cli(shutil.copytree(sound_home[0], tmp_path / "home"))


def everything_in(home):
    with closing(open_log(home)) as log:
        read = [
            (each.partition, int(offset), value)
            for each in log.read({}, log.end())
            for offset, value in zip(each.offsets, each.values.to_pylist(), strict=True)
        ]
        with closing(log.rounds()) as feed:
            feed.poll()
        return log.identity(), sorted(read)


@pytest.mark.parametrize("seed", seeds(1))
def test_a_flipped_bit_in_the_log_is_harmless_or_named_and_never_misread(cli, seed):
    rng, path, outcomes = random.Random(seed), cli.home / "log.sqlite", Counter()
    sound, content = everything_in(cli.home), path.read_bytes()
    for _ in range(800):
        # A page's structure lies at its two ends.
        page = rng.randrange(len(content) // PAGE_BYTES) * PAGE_BYTES
        within = rng.choice([rng.randrange(120), PAGE_BYTES - 1 - int(rng.expovariate(0.004))])
        flip(path, place := page + within, bit := rng.randrange(8))
        try:
            assert everything_in(cli.home) == sound, (place, bit)
            outcomes["harmless"] += 1
        except fabriclog.LogDamaged as error:
            assert "log.sqlite" in str(error)
            outcomes["named"] += 1
            saved = [value for each in intact_records(path) for value in each.values.to_pylist()]
            assert set(saved) <= {value for _, _, value in sound[1]}, (place, bit)
        for leftover in cli.home.glob("log.sqlite-*"):
            leftover.unlink()
        path.write_bytes(content)
    assert min(outcomes["harmless"], outcomes["named"]) > 100


@pytest.mark.parametrize(
    "harm",
    [lambda path: flip(path, path.stat().st_size // 2), cut, os.unlink],
    ids=["flipped", "cut", "gone"],
)
@pytest.mark.parametrize("pattern", ["data/kv_open-*", "generations/*.json"])
def test_a_damaged_store_is_named_and_heals_from_the_log(cli, sound_home, pattern, harm):
    cli.ok("project")
    path = max((cli.home / "store").glob(pattern))
    harm(path)
    checked = cli.run("verify")
    assert (checked.exit_code, path.name in checked.stdout) == (1, True)
    assert path.name in cli.run("sql", "SELECT 1").stderr
    healed = cli.run("state", "--format", "json")
    assert (sound_home[1] in healed.stdout, healed.stderr) == (True, "")


@pytest.mark.parametrize("pattern", ["state.duckdb", "store/generations/*.template"])
def test_a_damaged_catalog_is_published_again(cli, pattern):
    cli.ok("project")
    [path] = cli.home.glob(pattern)
    cut(path)
    if path.suffix == ".template":
        cli.append(note("t#1@1"))
    cli.ok("project")
    with duckdb.connect(cli.home / "state.duckdb", read_only=True) as analyst:
        assert analyst.sql("SELECT allocation FROM allocations").fetchall() == [("a",)]


def salvage(cli, tmp_path):
    before = (cli.home / "log.sqlite").read_bytes()
    refused = cli.run("verify")
    assert (refused.exit_code, "copy --salvage" in refused.stderr) == (3, True)
    saved = fabriclog.salvage_log(cli.home, tmp_path / "saved")
    assert (cli.home / "log.sqlite").read_bytes() == before
    return saved, Cli(tmp_path / "saved")


def flip_in_event_51(cli):
    log = cli.home / "log.sqlite"
    flip(log, log.read_bytes().index(b"<51>"))


def test_what_is_intact_is_saved_and_the_rest_is_a_gap(cli, tmp_path):
    shutil.rmtree(cli.home / "store")
    flip_in_event_51(cli)
    saved, new = salvage(cli, tmp_path)

    assert (saved.events, saved.lost, saved.losses) == (
        EVENTS - 1,
        1,
        ("control/0 offsets 24..24",),
    )
    assert new.rows("SELECT from_seq, to_seq FROM gaps WHERE source = 's'") == [(51, 51)]
    assert not new.json("state")["complete"]


@pytest.mark.parametrize("harm", [flip_in_event_51, lambda cli: cut(cli.home / "log.sqlite")])
def test_the_store_gives_back_what_the_log_lost(cli, tmp_path, sound_home, harm):
    harm(cli)
    saved, new = salvage(cli, tmp_path)

    assert saved.events == EVENTS > saved.from_store > 0
    assert new.json("state")["digest"] == sound_home[1]
    assert new.rows("FROM gaps WHERE source = 's'") == []


def test_a_tail_of_unknown_length_is_marked_until_accepted(cli, tmp_path):
    shutil.rmtree(cli.home / "store")
    cut(cli.home / "log.sqlite")
    result = run("copy", "--salvage", cli.home, tmp_path / "saved")
    new = Cli(tmp_path / "saved")

    state = new.json("state")
    assert (EVENTS // 3 < state["events"] < EVENTS, state["complete"]) == (True, False)
    assert len(new.rows("FROM gaps WHERE source = 'salvage'")) == 1
    new.ok("void", result.stderr.split("fabriclog void ")[1].split("`")[0])
    assert new.rows("FROM gaps WHERE source = 'salvage'") == []
