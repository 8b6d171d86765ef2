"""Writes files so that they survive a crash or a power cut."""

import os
from pathlib import Path


def write_file(path: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    """Write a file in place. With `durable`, its content is on the disk when this returns."""
    with path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def replace_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write a file by rename, so that a reader finds the old content or all of the new."""
    draft = path.with_suffix(".draft")
    try:
        write_file(draft, content, durable=durable)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
