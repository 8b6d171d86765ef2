"""The index of open KV spans: what it finds, and that the fold needs no luck with its hashes."""

import json
import tarfile

import numpy as np
import pyarrow as pa
import pytest

import fabriclog
from fabriclog.projections.folds import kv_fold, kv_shard
from fabriclog.projections.store import block_index, parts
from fabriclog.projections.store.block_index import BlockIndex, block_keys, holder_hashes
from support.events import add, write
from support.histories import random_history, seeds
from support.model import Model
from support.model_checks import append_in_increments, assert_agrees
from support.paths import TESTS


def test_a_saved_index_gives_the_rows_of_some_blocks_and_of_a_whole_holder(tmp_path):
    blocks = np.random.default_rng(1).integers(0, 2**64, 3000, np.uint64)
    holders = pa.array(["a", "b", "é"] * 1000)
    sizes = pa.array([None, 0, 2**63 - 1] * 1000)
    rows = pa.table({"row_id": np.arange(3000) + 10**12, "holder": holders, "block": blocks})
    (tmp_path / "index").write_bytes(BlockIndex.of(rows.append_column("bytes", sizes)).to_bytes())
    a, b, other = holder_hashes(pa.array(["a", "b", "é"]))

    # Block 1 is b's, so a does not have it.
    keys = np.sort(block_keys(np.array([a, a, b]), blocks[[0, 1, 4]]))
    found = BlockIndex.search([BlockIndex.open(tmp_path / "index")], keys, np.array([other]))

    wanted = sorted([0, 4, *range(2, 3000, 3)])
    assert found.to_pylist() == rows.append_column("bytes", sizes).take(wanted).to_pylist()


def test_parts_that_are_packed_in_different_widths_give_their_own_values():
    def part(count, sizes, models):
        columns = {"holder": ["a"] * count, "block": np.arange(count, dtype=np.uint64)}
        columns["bytes"], columns["model"] = pa.array(sizes, "int64"), pa.array(models, "string")
        return pa.table(columns)

    tables = [
        part(2, [10**12, 10**12 + 1], ["m", None]),
        part(300, [0, 2**63 - 1, None] * 100, map(str, range(300))),
        part(1, [None], [None]),
    ]
    holder = holder_hashes(pa.array(["a"]))

    found = BlockIndex.search(map(BlockIndex.of, tables), np.empty(0, np.int64), holder)

    assert found.to_pylist() == pa.concat_tables(tables).to_pylist()


@pytest.mark.parametrize("seed", seeds(1))
def test_the_fold_is_right_when_every_hash_collides(tmp_path, monkeypatch, seed):
    def alike(names):
        return np.zeros(len(names), np.int64)

    monkeypatch.setattr(parts, "_INDEXED_ROWS_MIN", 1)
    for module in (block_index, kv_fold):
        monkeypatch.setattr(module, "_SCATTER", np.uint64(0))
    for module in (block_index, kv_shard):
        monkeypatch.setattr(module, "holder_hashes", alike)
    history = random_history(f"collisions {seed}")
    with fabriclog.open(tmp_path, create=True) as recorder:
        append_in_increments(recorder, history.increments)
        assert_agrees(recorder, Model(history.delivered), "head")


@pytest.mark.parametrize(
    "archive", sorted((TESTS / "released").glob("home-*.tar.gz")), ids=lambda path: path.name
)
def test_a_released_store_gains_its_index_without_reading_the_log(archive, tmp_path, monkeypatch):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    digests = json.loads((tmp_path / "answers.json").read_text())["digests"]
    monkeypatch.setattr(parts, "_INDEXED_ROWS_MIN", 1)

    with fabriclog.open(tmp_path / "home") as recorder:
        add(recorder, write(f"newcomer#1@{2**61}", 7))
        assert recorder.project().read == 1
        with recorder.at(f"clock:{2**61 - 1}") as state:
            assert state.digest == digests["head"]
            open_spans = state.head.generation.manifest.parts["kv_open"]
        assert sum(part.rows for part in open_spans) > 1 and all(part.index for part in open_spans)
        assert all(check.ok for check in recorder.verify())
