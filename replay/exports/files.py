"""Writes an export so that its path holds the old file or the whole new one, never a part."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fabriclog.schemas.durable import sync
from fabriclog.schemas.errors import InvalidInput


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives an empty file to write, which takes the place of `path` if the block ends well.

    A path that cannot be written is refused on entry, before any work is done.
    """
    given = os.fspath(path)
    if not given or "\0" in given:
        raise InvalidInput(f"cannot write {given!r}: that is not a file name")
    try:
        target = Path(os.path.expanduser(given))  # noqa: PTH111 (it leaves an unknown ~name alone)
        if target.is_dir() or given.endswith(os.sep):
            raise InvalidInput(f"cannot write {given}: it is a folder; give a file name")
        is_stream = target.exists() and not target.is_file()
        with _copied_into(target) if is_stream else _renamed_to(target) as draft:
            yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInput(f"cannot write {given}: {error.strerror or error}") from error


@contextmanager
def _renamed_to(link: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(link))
    if not target.parent.exists():
        raise InvalidInput(f"cannot write {link}: the folder {target.parent} does not exist")
    draft = target.with_name(f".fabriclog-{uuid.uuid4().hex[:12]}.part")
    draft.touch(exist_ok=False)
    try:
        yield draft
        sync(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _copied_into(stream: Path) -> Iterator[Path]:
    """A rename would put a file in the place of a pipe or a device, such as /dev/stdout."""
    with tempfile.TemporaryDirectory(prefix="fabriclog-") as folder:
        draft = Path(folder, "export")
        draft.touch()
        yield draft
        with draft.open("rb") as written, stream.open("wb") as output:
            shutil.copyfileobj(written, output)
