"""A checkpoint's vector as the log keeps it: in layers, each with what differs from the one below.

Most epochs are closed, and the same in every checkpoint. So a record lists only those that changed
since an earlier one, its base. Now and then one lists all again, which bounds what a reader must read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import Epoch, split_id

# A vector with fewer epochs is always written whole.
_EPOCHS_WORTH_A_BASE = 500
_LAYERS_MAX = 256


class LayeredVector(Mapping[Epoch, int]):
    """The last seq of each epoch. It stays in Arrow, shared with others, until it is first used."""

    def __init__(self, name: str, layers: Sequence[Sequence[pa.Array]]) -> None:
        self._name, self._layers = name, layers

    def changes_to(self, vector: Mapping[Epoch, int]) -> dict[Epoch, int] | None:
        """What a record with this one as its base must list, or None if it should list all."""
        if len(vector) < _EPOCHS_WORTH_A_BASE or len(self._layers) >= _LAYERS_MAX:
            return None
        known = self._seqs
        changes = {epoch: seq for epoch, seq in vector.items() if known.get(epoch) != seq}
        listed = len(changes) + sum(len(part) for layer in self._layers for part in layer)
        # A layer cannot take an epoch away.
        return changes if listed < 2 * len(vector) and known.keys() <= vector.keys() else None

    @cached_property
    def _seqs(self) -> dict[Epoch, int]:
        entries = (text for layer in self._layers for part in layer for text in part.to_pylist())
        try:
            return {Epoch(source, epoch): seq for source, epoch, seq in map(split_id, entries)}
        except ValueError as error:
            raise malformed(self._name, error) from None

    def __getitem__(self, epoch: Epoch) -> int:
        return self._seqs[epoch]

    def __iter__(self) -> Iterator[Epoch]:
        return iter(self._seqs)

    def __len__(self) -> int:
        return len(self._seqs)

    def __repr__(self) -> str:
        return repr(self._seqs)


def read_layers(head: Snapshot, ids: list[str]) -> dict[str, list[list[pa.Array]]]:
    """For each of these records its layers, the lowest first, each as the lists of its parts."""
    chains = head.rows(
        "SELECT id, list(record ORDER BY level) FROM store.checkpoint_layers"
        " WHERE id IN (SELECT unnest($ids::VARCHAR[])) GROUP BY id",
        {"ids": ids},
    )
    parts = defaultdict(list)
    for batch in head.batches(
        "SELECT record, vector FROM store.checkpoint_parts"
        " WHERE record IN (SELECT unnest($records::VARCHAR[])) AND vector IS NOT NULL",
        {"records": list({record for _, records in chains for record in records})},
    ):
        for record, vector in zip(batch["record"].to_pylist(), batch["vector"], strict=True):
            parts[record].append(vector.values)
    return {top: [parts[record] for record in records] for top, records in chains}


def malformed(name: str, error: ValueError) -> InvalidInput:
    return InvalidInput(f"checkpoint {name!r} is malformed: {error}")
