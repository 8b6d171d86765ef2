"""A manifest names the files of one generation of the store, and the log position they reach.

Renaming a new manifest into place is the commit. Everything else on disk is immutable.
A spare copy follows it, as nothing else says how far a log that drops records was read.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Mark, Offsets
from fabriclog.schemas.durable import replace_file, write_file
from fabriclog.schemas.errors import StoreError

FORMAT_VERSION = 2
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
    index: "Part | None" = None
    """The file that finds its rows by key, if it has one."""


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
    # For each table, the files of the row ids that no longer count.
    retractions: dict[str, list[Part]] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    # The topics in which the log has lost records that were read, and was not given them back.
    truncated: list[str] = field(default_factory=list)
    # Damaged files that may have had the only copy of some events, with the checksums that they
    # should have. They are never swept.
    set_aside: dict[str, int | None] = field(default_factory=dict)
    # For each topic that was pruned, the clock of the last event that went.
    horizons: dict[str, int] = field(default_factory=dict)
    # How often events were pruned. A store and its base agree if they have the same number.
    prunes: int = 0

    @property
    def cursor(self) -> Cursor:
        """Where the log was read to. Moving it changes this manifest."""
        return Cursor(self.log_identity, self.offsets, self.marks)

    def all_parts(self) -> list[Part]:
        """Every file that it names."""
        lists = (*self.parts.values(), *self.retractions.values())
        return [file for parts in lists for part in parts for file in (part, part.index) if file]

    def files(self) -> set[str]:
        """The names of the files that it needs kept."""
        return {part.file for part in self.all_parts()} | self.set_aside.keys()

    def copy(self) -> "Manifest":
        """One that can be changed apart from this one. Parts never change, and are shared."""
        return replace(
            self,
            log_identity=dict(self.log_identity),
            offsets=dict(self.offsets),
            lost=list(self.lost),
            parts={name: list(parts) for name, parts in self.parts.items()},
            retractions={name: list(files) for name, files in self.retractions.items()},
            marks=dict(self.marks),
            truncated=list(self.truncated),
            set_aside=dict(self.set_aside),
            horizons=dict(self.horizons),
        )


def manifest_paths(folder: Path) -> list[Path]:
    """The manifests in a folder, oldest first."""
    return [folder / name for name in generation_files(folder, ".json")]


def spare_of(manifest: Path) -> Path:
    return manifest.with_suffix(".spare")


def newest_path(folder: Path) -> Path | None:
    """Where the last manifest was committed. It may be gone, and only its spare copy be left."""
    names = generation_files(folder, ".json", ".spare")
    return (folder / names[-1]).with_suffix(".json") if names else None


def read_either_copy(path: Path) -> Manifest | None:
    """A manifest from its file or else its spare copy, or None if neither can be read."""
    for copy in (path, spare_of(path)):
        with suppress(FileNotFoundError, StoreDamaged), copy.open("rb") as stream:
            return read_manifest(stream)
    return None


def intact_manifests(folder: Path) -> Iterator[Manifest]:
    """Every generation of which a copy can be read, newest first."""
    stems = dict.fromkeys(
        name.partition(".")[0] for name in generation_files(folder, ".json", ".spare")
    )
    return filter(None, (read_either_copy(folder / f"{stem}.json") for stem in reversed(stems)))


def open_newest(folder: Path) -> IO[bytes] | None:
    """The newest manifest, under a shared lock that keeps its files from being swept."""
    while path := newest_path(folder):
        with suppress(FileNotFoundError):
            stream = path.open("rb")
            fcntl.flock(stream, fcntl.LOCK_SH)
            if path.exists():
                return stream
            stream.close()
        # It may only have been swept, after a later commit.
        if path == newest_path(folder):
            raise StoreDamaged(f"{path} is missing")
    return None


def generation_files(folder: Path, *suffixes: str) -> list[str]:
    """The names with these suffixes, oldest first. There may be thousands, and a `Path` for each is slow."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted(name for name in names if name.endswith(suffixes) and name[0].isdigit())


def read_manifest(stream: IO[bytes]) -> Manifest:
    try:
        return _parse(stream.read()).copy()
    except NewerStore as error:
        raise NewerStore(f"{stream.name} has {error}: upgrade fabriclog") from None
    except (ValueError, KeyError, TypeError) as error:
        raise StoreDamaged(f"{stream.name} is damaged ({error})") from error


# One pass or question reads the newest manifest, and that of the base, several times.
@lru_cache(maxsize=4)
def _parse(content: bytes) -> Manifest:
    document = json.loads(content)
    if (version := document["format"]) > FORMAT_VERSION:
        raise NewerStore(f"format {version}, and this release reads up to {FORMAT_VERSION}")
    body = document["manifest"]
    if document["checksum"] != _checksum(body):
        raise ValueError("it fails its checksum")
    if (folds := body["folds_version"]) > FOLDS_VERSION:
        raise NewerStore(f"folds version {folds}, and this release has {FOLDS_VERSION}")
    body["lost"] = [LostRange(**lost) for lost in body["lost"]]
    if version == 1:
        body["retractions"] = {name: [file] for name, file in body["retractions"].items()}
    for key in ("parts", "retractions"):
        body[key] = {name: list(map(_part, parts)) for name, parts in body[key].items()}
    body["marks"] = {name: Mark(*mark) for name, mark in body.get("marks", {}).items()}
    return Manifest(**body)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    document = {"format": FORMAT_VERSION, "checksum": _checksum(manifest), "manifest": manifest}
    path = folder / f"{manifest.generation:012d}.json"
    content = json.dumps(document, default=vars).encode()
    replace_file(path, content)
    write_file(spare_of(path), content, durable=False)


class NewerStore(StoreError):
    """A later release wrote the store. Unlike damage, a rebuild must not mend this."""


class StoreDamaged(StoreError):
    """A file of the store is missing or corrupt. A rebuild mends it."""

    def __init__(self, damage: str) -> None:
        super().__init__(damage)
        self.damage = damage

    def __str__(self) -> str:
        return f"{self.damage}: run `fabriclog project --rebuild`"


def _part(fields: dict[str, Any]) -> Part:
    index = fields.pop("index", None)
    return Part(**fields, index=index and Part(**index))


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True, default=vars).encode())
