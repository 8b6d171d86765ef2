"""The records that `scontrol show` prints: KEY=VALUE pairs, over several lines or on one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.format import CUT_OFF, Input
from fabriclog.producers.importers.parsers.fields import Row, plain_name
from fabriclog.producers.importers.parsers.rows import first_lines

_KEY = re.compile(r"(?:^|(?<=\s))([A-Z][A-Za-z_/:]*)=")
_ANY_START = re.compile(r"[A-Z][A-Za-z]+(?:Name|Id)=")
# Free text, which may hold anything that looks like a pair. Each has the rest of its line.
_TEXTS = ("JobName", "Reason", "Comment", "AdminComment", "Command", "SubmitLine", "Extra", "OS")
_NO_VALUE = ("(null)", "n/a", "none", "unknown", "")


class Record(NamedTuple):
    """One node or job. Of a key that repeats, `row` has the first value and `pairs` all."""

    row: Row
    pairs: list[tuple[str, str]]

    def text(self, key: str) -> str:
        """The value, or nothing where scontrol has one of its words for none."""
        text = self.row.text(key) if self.row.has(key) else ""
        return "" if text.lower() in _NO_VALUE else text

    def time(self, key: str) -> int | None:
        return self.row.time(key) if self.text(key) else None


def begins_with(head: list[str], key: str, other: str) -> bool:
    """Whether a record with this first key begins near the top, and the other key is there too."""
    starts = (line.lstrip().startswith(f"{key}=") for _, line in first_lines(head))
    return any(starts) and any(f"{other}=" in line for line in head)


def read_records(file: Input, key: str, needed: str) -> Iterator[Record]:
    """The records that begin with `key`. One that lacks the key `needed` is cut off."""
    first, pairs = 0, list[tuple[str, str]]()

    def finished() -> Iterator[Record]:
        values = {plain_name(name): value for name, value in reversed(pairs)}
        if plain_name(needed) in values:
            file.read += 1
            yield Record(Row(file, first, values), pairs)
        elif pairs:
            file.pass_over(first, f"a record has no {needed}, so it is cut off, and was left out")

    for number, line in enumerate(file.lines, 1):
        if (text := line.strip()).startswith(f"{key}="):
            yield from finished()
            first, pairs = number, _pairs(text, is_whole=f" {needed}=" in text)
        elif _ANY_START.match(line) and not _is_inner(text):
            yield from finished()
            file.pass_over(number, "a record of another kind was left out: give it its own file")
            pairs = []
        elif pairs and not line.endswith("\n") and re.search(r"TRES=|Time=", text):
            file.pass_over(number, CUT_OFF)
        elif pairs:
            pairs += _pairs(text, is_whole=False)
    yield from finished()


def _is_inner(text: str) -> bool:
    """Whether a line belongs to a record, though its indentation was lost."""
    return text.startswith(("UserId=", "GroupId=", "NodeHostName="))


def _pairs(text: str, *, is_whole: bool) -> list[tuple[str, str]]:
    """The pairs of a line. `is_whole` says that it holds a whole record, as with --oneliner."""
    pairs: list[tuple[str, str]] = []
    keys = list(_KEY.finditer(text))
    for found, following in zip(keys, [*keys[1:], None], strict=False):
        is_last = not is_whole and found[1] in _TEXTS and (not pairs or found[1] == "JobName")
        end = None if is_last or following is None else following.start()
        pairs.append((found[1], text[found.end() : end].strip()))
        if is_last:
            break
    return pairs
