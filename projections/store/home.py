"""Where a home keeps its projections, and how long replaced files stay."""

import fcntl
import os
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO

from fabriclog.projections.store.manifest import (
    Manifest,
    StoreDamaged,
    intact_manifests,
    manifest_paths,
    missing_newest,
    open_newest,
    read_manifest,
    write_manifest,
)
from fabriclog.schemas.durable import sync
from fabriclog.schemas.errors import InvalidInput

CATALOG_FILE = "state.duckdb"
_GRACE_SECONDS = 600


@dataclass
class Generation:
    """One committed version of the store. Its files stay for as long as it is open."""

    folder: Path
    manifest: Manifest
    _pin: IO[bytes] | None = None

    def reopen(self) -> "Generation":
        """The same generation, kept open independently of this one."""
        pin = None if self._pin is None else os.fdopen(os.dup(self._pin.fileno()), "rb")
        return Generation(self.folder, self.manifest, pin)

    def close(self) -> None:
        if self._pin is not None:
            self._pin.close()


class Home:
    """The paths of a home's projections, and the commit and removal of their generations."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.catalog = self.path / CATALOG_FILE
        self.lock = self.path / "projector.lock"
        self.data = self.path / "store" / "data"
        # Holds each manifest, and a hard link to each catalog that was published from one.
        self.generations = self.path / "store" / "generations"

    def has_projections(self) -> bool:
        return self.last_generation() > 0

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.data.mkdir(parents=True, exist_ok=True)
        self.generations.mkdir(exist_ok=True)

    def newest(self) -> Generation:
        """Open the last committed generation, or an empty one if there is none."""
        if gone := missing_newest(self.generations):
            raise StoreDamaged(f"{gone} is missing")
        if (pin := open_newest(self.generations)) is None:
            return Generation(self.data, Manifest())
        try:
            return Generation(self.data, read_manifest(pin), pin)
        except BaseException:
            pin.close()
            raise

    def last_generation(self) -> int:
        """The number of the last commit, whatever has become of its manifest. 0 if there is none."""
        paths = [*manifest_paths(self.generations), missing_newest(self.generations)]
        return max((int(path.stem) for path in paths if path), default=0)

    def commit(self, manifest: Manifest) -> None:
        """Make a manifest the newest generation. The caller holds the projector's lock."""
        manifest.generation = self.last_generation() + 1
        sync(self.data)
        write_manifest(self.generations, manifest)

    def listed_files(self) -> set[str]:
        """The files of `data` that some generation names."""
        return {
            file
            for manifest in intact_manifests(self.generations)
            for file in (*(part.file for part in manifest.all_parts()), *manifest.set_aside)
        }

    def sweep(self) -> None:
        """Delete what no reader can need any more. The caller holds the projector's lock.

        A replaced generation stays for a grace period, and for as long as anyone has it open.
        """
        grace, marker = _grace_seconds(), self.generations / "swept"
        if marker.exists() and abs(time.time() - marker.stat().st_mtime) < grace / 10:
            return
        marker.touch()
        deadline = time.time() - grace
        locked = _locked_inodes()
        for catalog in self.generations.glob("*.duckdb"):
            status = catalog.stat()
            is_current = self.catalog.exists() and catalog.samefile(self.catalog)
            # Losing its public name changed the link count, and so set the ctime.
            if not is_current and status.st_ctime <= deadline and status.st_ino not in locked:
                catalog.unlink()
        published = {path.name.partition("-")[0] for path in self.generations.glob("*.duckdb")}
        for path, successor in pairwise(manifest_paths(self.generations)):
            if path.stem not in published and successor.stat().st_mtime <= deadline:
                _unlink_unless_open(path)
        for spare in self.generations.glob("*.spare"):
            if not spare.with_suffix(".json").exists():
                spare.unlink()
        needed = self.listed_files()
        for path in self.data.iterdir():
            if path.name not in needed and path.stat().st_mtime <= deadline:
                path.unlink()


def _grace_seconds() -> float:
    text = os.environ.get("FABRICLOG_GRACE_SECONDS", str(_GRACE_SECONDS))
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"FABRICLOG_GRACE_SECONDS must be a number, not {text!r}") from None


def _unlink_unless_open(path: Path) -> None:
    with path.open("rb") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return
        path.unlink()


def _locked_inodes() -> set[int]:
    """The inodes of the files that any process has locked.

    DuckDB locks a file that it has open, and Linux lists the locks.

    Probing the file itself would drop any lock that this very process holds on it.
    """
    try:
        words = Path("/proc/locks").read_text().split()
    except OSError:
        return set()
    return {int(word.rpartition(":")[2]) for word in words if word.count(":") == 2}
