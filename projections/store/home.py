"""Where a home keeps its projections, and how long replaced files stay."""

import fcntl
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO

from fabriclog.projections.store.manifest import (
    Manifest,
    generation_files,
    intact_manifests,
    manifest_paths,
    newest_path,
    open_newest,
    read_either_copy,
    read_manifest,
    write_manifest,
)
from fabriclog.projections.store.summaries import sweep_summaries
from fabriclog.schemas.durable import sync
from fabriclog.schemas.errors import InvalidInput

CATALOG_FILE = "state.duckdb"
_GRACE_SECONDS = 600
# Long enough for a reader that has opened a catalog to lock it too.
_CATALOG_GRACE_SECONDS = 2


@dataclass
class Generation:
    """One committed version of the store. Its files stay for as long as it is open."""

    folder: Path
    manifest: Manifest
    _pin: IO[bytes] | None = None

    @property
    def home(self) -> Path:
        """The home that it is a generation of."""
        return self.folder.parents[1]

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

    @property
    def base(self) -> "Home":
        """Where the state at the horizon is kept, in files of the same kind as the store's."""
        return Home(self.path / "base")

    def last_intact(self) -> Manifest:
        """The newest manifest of which a copy can be read, or an empty one."""
        return next(intact_manifests(self.generations), Manifest())

    def has_projections(self) -> bool:
        return self.last_generation() > 0

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.data.mkdir(parents=True, exist_ok=True)
        self.generations.mkdir(exist_ok=True)

    def newest(self) -> Generation:
        """Open the last committed generation, or an empty one if there is none."""
        if (pin := open_newest(self.generations)) is None:
            return Generation(self.data, Manifest())
        try:
            return Generation(self.data, read_manifest(pin), pin)
        except BaseException:
            pin.close()
            raise

    def last_generation(self) -> int:
        """The number of the last commit, whatever has become of its manifest. 0 if there is none."""
        return int(path.stem) if (path := newest_path(self.generations)) else 0

    def catalog_links(self) -> list[Path]:
        """The hard links to `state.duckdb` and to the catalogs that it replaced."""
        return [self.generations / name for name in generation_files(self.generations, ".duckdb")]

    def commit(self, manifest: Manifest) -> None:
        """Make a manifest the newest generation. The caller holds the projector's lock."""
        manifest.generation = self.last_generation() + 1
        previous = self.last_intact()
        # A replaced file's time says when its grace period began.
        for file in previous.files() - manifest.files():
            with suppress(OSError):
                os.utime(self.data / file)
        sync(self.data)
        write_manifest(self.generations, manifest)

    def sweep(self, *, at_once: bool = False) -> None:
        """Delete what no reader can need any more. The caller holds the projector's lock.

        A replaced generation stays for as long as anyone has it open, and for a grace period. With
        `at_once` there is none, unless the environment names one.
        """
        grace, marker = _grace_seconds(0 if at_once else _GRACE_SECONDS), self.generations / "swept"
        self._release_catalogs(min(grace, _CATALOG_GRACE_SECONDS))
        if marker.exists() and abs(time.time() - marker.stat().st_mtime) < grace / 10:
            return
        marker.touch()
        deadline = time.time() - grace
        needed = self._sweep_generations(deadline)
        for path in self.data.iterdir():
            if path.name not in needed and path.stat().st_mtime <= deadline:
                path.unlink()
        sweep_summaries(self.data)

    def _release_catalogs(self, grace: float) -> None:
        """Free the replaced catalogs that nobody has locked, as each takes half a megabyte.

        A reader in a container may hold a lock that is not listed. So an empty file takes the
        catalog's place, and keeps its generation for the grace period.
        """
        locked, deadline = _locked_inodes(), time.time() - grace
        for link in self.catalog_links():
            status = link.stat()
            is_current = self.catalog.exists() and link.samefile(self.catalog)
            # Losing its public name changed the link count, and so set the ctime.
            if not is_current and status.st_ctime <= deadline and status.st_ino not in locked:
                link.unlink()
                (released := link.with_suffix(".released")).touch()
                os.utime(released, ns=(status.st_ctime_ns, status.st_ctime_ns))

    def _sweep_generations(self, deadline: float) -> set[str]:
        """Delete the old generations, and name the files that must stay whatever their age."""
        for released in self.generations.glob("*.released"):
            if released.stat().st_mtime <= deadline:
                released.unlink()
        catalogs = generation_files(self.generations, ".duckdb", ".released")
        published = {name.partition("-")[0] for name in catalogs}
        kept = [next(intact_manifests(self.generations), None)]
        for path, successor in pairwise(manifest_paths(self.generations)):
            if path.stem not in published and successor.stat().st_mtime <= deadline:
                _unlink_unless_open(path)
            # The files of a later one were replaced later still, and so their own times keep them.
            if path.exists() and path.stat().st_mtime <= deadline:
                kept.append(read_either_copy(path))
        for spare in self.generations.glob("*.spare"):
            if not spare.with_suffix(".json").exists():
                spare.unlink()
        return {file for manifest in kept if manifest for file in manifest.files()}


def _grace_seconds(default: float) -> float:
    text = os.environ.get("FABRICLOG_GRACE_SECONDS", str(default))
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
