"""Files that only save time. One that is missing, damaged or cannot be written is done without."""

import uuid
import zlib
from contextlib import suppress
from pathlib import Path


def read_cached(path: Path) -> bytes | None:
    """A file's content, if it passes its checksum."""
    with suppress(OSError):
        saved = path.read_bytes()
        if (content := saved[:-4]) and saved[-4:] == _checksum(content):
            return content
    return None


def write_cached(path: Path, content: bytes) -> None:
    """Keep some content, if there is room. Any number of processes may do so at once."""
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content + _checksum(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
