"""Takes a home's base elsewhere: to a shared folder for new replicas, or along with a copy of the log.

A *shared base* is one generation of a store, laid out as in a home. It has the state at the horizon,
every later event that the home had read, and the place in the log from which to go on. So it also
serves where Kafka has dropped events that were never pruned. Files never change, so bringing one up
to date copies only those that are new.
"""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fabriclog.log.protocol import Log
from fabriclog.operations.location import PathLike
from fabriclog.projections.pipeline.base import write_base
from fabriclog.projections.pipeline.projector import exclusive
from fabriclog.projections.pipeline.rescue import OldStore
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation, Home
from fabriclog.projections.store.parts import checked_content
from fabriclog.projections.store.store import Store
from fabriclog.schemas.durable import replace_file
from fabriclog.schemas.errors import InvalidInput


@dataclass(frozen=True)
class SharedBase:
    """Where a base was shared, and how much had to be copied."""

    folder: str
    files: int
    bytes: int


def share_base(home: Home, folder: PathLike) -> SharedBase:
    """Bring the base in a folder up to the home's last commit."""
    shared = Home(Path(folder).expanduser())
    if shared.path == home.path or shared.catalog.exists():
        raise InvalidInput(f"{shared.path} is a home: a shared base needs a folder of its own")
    with exclusive(shared, -1), closing(home.newest()) as newest:
        there = shared.last_intact()
        if there.generation and there.log_identity != newest.manifest.log_identity:
            raise InvalidInput(f"{shared.path} has the base of another log, {there.log_location}")
        if there.generation and not _has_all_of(newest, shared):
            raise InvalidInput(
                f"the base in {shared.path} has events that {home.path} lacks, and is left as it is: "
                "start a new home from it with --from-base, or share to another folder"
            )
        sizes = _copy_generation(newest, shared)
        shared.sweep()
    return SharedBase(str(shared.path), len(sizes), sum(sizes))


def start_from_base(home: Home, log: Log, folder: PathLike) -> bool:
    """Give a new home the store of a shared base. False if the home has projections already."""
    if home.has_projections():
        return False
    shared = Home(Path(folder).expanduser())
    if not shared.has_projections():
        raise InvalidInput(
            f"there is no base in {shared.path}. A home that has read the log shares one with "
            "`fabriclog project --share-base FOLDER`"
        )
    with closing(shared.newest()) as base, exclusive(home, -1), closing(Database()) as db:
        if base.manifest.cursor.replaced_topics(log.identity()):
            raise InvalidInput(
                f"the base in {shared.path} is of {base.manifest.log_location}, and "
                f"{log.location} is another log"
            )
        if home.has_projections():
            return False
        with closing(Store(base.folder, base.manifest)) as store:
            if home.base.has_projections() and not _supersedes(db, store, home):
                raise InvalidInput(
                    f"{home.path} was pruned in a way that the base in {shared.path} does not "
                    "cover: start a new home from it"
                )
            # Each home counts its own prunings, so a base that is left here could pass for this store's.
            if store.horizons:
                write_base(db, store, home)
        _copy_generation(base, home)
    return True


def copy_base(source: Home, target: Home, log: Log) -> None:
    """Give the home of `log`, into which a pruned log is being copied, the base of that one."""
    with (
        exclusive(target, -1),
        closing(Database()) as db,
        closing(source.base.newest()) as base,
        closing(Store(base.folder, base.manifest)) as store,
    ):
        if target.base.has_projections() and not _supersedes(db, store, target):
            raise InvalidInput(
                f"{target.path} was pruned in a way that the base of {source.path} does not "
                "cover: copy into a new home"
            )
        manifest = store.manifest
        manifest.log_location, manifest.log_identity = log.location, log.identity()
        manifest.offsets, manifest.marks = {}, {}
        # A store that is older than its base is rebuilt.
        manifest.prunes = max(target.last_intact().prunes, target.base.last_intact().prunes) + 1
        write_base(db, store, target)


def _has_all_of(generation: Generation, shared: Home) -> bool:
    """Whether a store has read every event that a shared base has. One that is damaged has none."""
    with (
        closing(Database()) as db,
        closing(Store(generation.folder, generation.manifest)) as store,
    ):
        there = OldStore(shared, shared.last_intact(), listed_only=True)
        return there.is_within(db, store.read("runs")) is not False


def _supersedes(db: Database, base: Store, target: Home) -> bool:
    """Whether a base stands for all that a home has pruned."""
    own = OldStore(target.base, target.base.last_intact(), listed_only=True)
    is_later = all(base.horizons.get(topic, 0) >= at for topic, at in own.manifest.horizons.items())
    return is_later and bool(own.is_within(db, base.read("runs"), table="pruned"))


def _copy_generation(generation: Generation, target: Home) -> list[int]:
    """Copy the files that a home lacks, and commit. Gives their sizes."""
    sizes = []
    for part in generation.manifest.all_parts():
        if not (target.data / part.file).exists():
            replace_file(
                target.data / part.file, content := checked_content(generation.folder, part)
            )
            sizes.append(len(content))
    target.commit(generation.manifest.copy())
    return sizes
