"""A manifest names the files of one generation of the store, and the log position they reach.

Renaming a new manifest into place is the commit. Everything else on disk is immutable.
"""

import fcntl
import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from fabriclog.log.protocol import Offsets
from fabriclog.schemas.durable import replace_file
from fabriclog.schemas.errors import StoreError

FORMAT_VERSION = 1
# Raised whenever the same events would give another state. Checkpoints record it.
FOLDS_VERSION = 1


@dataclass(frozen=True)
class Part:
    """One Parquet file of a table. Its row ids ascend from `first_row` to `last_row`."""

    file: str
    rows: int
    first_row: int
    last_row: int
    max_clock: int | None
    checksum: int


@dataclass(frozen=True)
class LostRange:
    """Offsets that the log dropped before they were read."""

    partition: str
    from_offset: int
    to_offset: int

    def __str__(self) -> str:
        return f"{self.partition} offsets {self.from_offset}..{self.to_offset}"


@dataclass
class Manifest:
    """One generation of the store: each table's files, and how far the log was read."""

    generation: int = 0
    folds_version: int = FOLDS_VERSION
    log_location: str = ""
    log_identity: dict[str, str] = field(default_factory=dict)
    offsets: Offsets = field(default_factory=dict)
    lost: list[LostRange] = field(default_factory=list)
    next_row: int = 0
    parts: dict[str, list[Part]] = field(default_factory=dict)
    # For each table, a file of the row ids that no longer count.
    retractions: dict[str, Part] = field(default_factory=dict)

    def all_parts(self) -> list[Part]:
        return [*(p for parts in self.parts.values() for p in parts), *self.retractions.values()]


def manifest_paths(folder: Path) -> list[Path]:
    """The manifests in a folder, oldest first."""
    return sorted(folder.glob("[0-9]*.json"))


def open_newest(folder: Path) -> IO[bytes] | None:
    """The newest manifest, under a shared lock that keeps its files from being swept."""
    while paths := manifest_paths(folder):
        try:
            stream = paths[-1].open("rb")
        except FileNotFoundError:
            continue
        fcntl.flock(stream, fcntl.LOCK_SH)
        if paths[-1].exists():
            return stream
        stream.close()
    return None


def read_manifest(stream: IO[bytes]) -> Manifest:
    try:
        document = json.load(stream)
        if document["format"] > FORMAT_VERSION:
            raise NewerStore(
                f"{stream.name} has format {document['format']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade fabriclog"
            )
        body = document["manifest"]
        if document["checksum"] != _checksum(body):
            raise ValueError("it fails its checksum")
        if body["folds_version"] > FOLDS_VERSION:
            raise NewerStore(
                f"{stream.name} has folds version {body['folds_version']}, and this release has "
                f"{FOLDS_VERSION}: upgrade fabriclog"
            )
        body["lost"] = [LostRange(**lost) for lost in body["lost"]]
        body["parts"] = {name: [Part(**p) for p in parts] for name, parts in body["parts"].items()}
        body["retractions"] = {name: Part(**part) for name, part in body["retractions"].items()}
        return Manifest(**body)
    except (ValueError, KeyError, TypeError) as error:
        raise StoreDamaged(f"{stream.name} is damaged ({error})") from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    body = asdict(manifest)
    document = {"format": FORMAT_VERSION, "checksum": _checksum(body), "manifest": body}
    replace_file(folder / f"{manifest.generation:012d}.json", json.dumps(document).encode())


class NewerStore(StoreError):
    """A later release wrote the store. Unlike damage, a rebuild must not mend this."""


class StoreDamaged(StoreError):
    """A file of the store is missing or corrupt. A rebuild mends it."""

    def __init__(self, damage: str) -> None:
        super().__init__(damage)
        self.damage = damage

    def __str__(self) -> str:
        return f"{self.damage}: run `fabriclog project --rebuild`"


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())
