"""ShiViz logs: for each event a host, its vector clock and a description."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from fabriclog.producers.importers.format import CUT_OFF, Format, ImportOption, Input
from fabriclog.producers.importers.options import whole_number
from fabriclog.producers.importers.traces.vector_clocks import GUESSED, Vector, VectorEvent, relate
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.validation import check_field

_MEMBER = r'\s*"(?:[^"\\]|\\.)*"\s*:\s*[0-9]{1,15}\s*'
_CLOCK = re.compile(rf"\{{{_MEMBER}(?:,{_MEMBER})*\}}")
_USUAL_SEPARATOR = re.compile(r"^===.*===$")
_RECEIVES = re.compile("receiv|recv", re.IGNORECASE)
_NO_EVENT = "this line is part of no event, and was left out"
_BAD_CLOCK = "must be a JSON object of whole numbers, with a count from 1 for its own host"


class _Stamp(NamedTuple):
    """A line with a clock. `text` is the rest of the line."""

    host: str
    vector: Vector
    text: str


def recognises(head: list[str]) -> bool:
    return bool(head) and (_is_pattern(head[0]) or any(map(_stamp, head[:40])))


def parse(file: Input) -> Iterator[VectorEvent]:
    lines = list(file.lines)
    entries: list[VectorEvent] = []
    if lines and _is_pattern(lines[0]):
        pattern = _compile(file, 1, lines[0])
        second = "".join(lines[1:2])
        separator = _compile(file, 2, second) if second.strip() else None
        # The second line is missing where somebody took it for a stray blank one.
        if pattern.match("".join(lines[1:4])):
            separator, lines = None, ["\n", *lines[1:]]
        else:
            lines = ["\n", "\n", *lines[2:]]
        for execution, (first_line, part) in enumerate(_executions(lines, separator)):
            entries += _by_pattern(file, first_line, part, execution, pattern)
    else:
        stamps = [stamp for line in lines if (stamp := _stamp(line))]
        counts_again = len({(one.host, one.vector[one.host]) for one in stamps}) < len(stamps)
        parts = _executions(lines, _USUAL_SEPARATOR if counts_again else None)
        for execution, (first_line, part) in enumerate(parts):
            entries += _by_layout(file, first_line, part, execution)
    if not entries:
        raise InvalidInput(f'{file.name}: found no event, such as: node1 {{"node1": 1}}')
    file.read += len(entries)
    return iter(entries)


def _executions(
    lines: list[str], separator: re.Pattern[str] | None
) -> Iterator[tuple[int, list[str]]]:
    """The lines of each run in the file, and the number of the first."""
    breaks = [i for i, line in enumerate(lines) if separator and separator.match(line.strip())]
    for before, end in pairwise([-1, *breaks, len(lines)]):
        if any("{" in line for line in lines[before + 1 : end]):
            yield before + 2, lines[before + 1 : end]


def _is_pattern(line: str) -> bool:
    return "(?<host>" in line and "(?<clock>" in line


def _compile(file: Input, line: int, javascript: str) -> re.Pattern[str]:
    python = re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", javascript.strip()).replace("[^]", r"[\s\S]")
    try:
        return re.compile(rf"^(?:{python})[ \t]*$", re.MULTILINE)
    except (re.error, OverflowError) as error:
        cause = f"the regular expression cannot be used: {getattr(error, 'msg', error)}"
        raise InvalidEvent(None, cause, file.where(line)) from None


def _by_pattern(
    file: Input, first_line: int, lines: list[str], execution: int, pattern: re.Pattern[str]
) -> Iterator[VectorEvent]:
    starts = [0, *accumulate(map(len, lines))]
    unmatched = {index for index, line in enumerate(lines) if line.strip()}
    for match in pattern.finditer("".join(lines)):
        first, last = (bisect_right(starts, at) - 1 for at in (match.start(), match.end()))
        unmatched.difference_update(range(first, last + 1))
        fields = {name: text.strip() for name, text in match.groupdict().items() if text}
        where = file.where(first_line + bisect_right(starts, max(match.start("clock"), 0)) - 1)
        host, clock = fields.pop("host", ""), fields.pop("clock", "")
        # Model checkers print the clock inside a string.
        vector = _vector(clock) or _vector(clock.replace('\\"', '"'))
        if host not in vector:
            raise InvalidEvent("clock", _BAD_CLOCK, where)
        yield VectorEvent(execution, host, vector, fields.pop("event", ""), fields, where)
    for index in sorted(unmatched):
        file.pass_over(first_line + index, _NO_EVENT)


def _by_layout(
    file: Input, first_line: int, lines: list[str], execution: int
) -> Iterator[VectorEvent]:
    """The events of a file that gives no pattern.

    With no pattern to go by, the description is on the clock's line, before it or after it.
    """
    stamps = {i: stamp for i, line in enumerate(lines) if (stamp := _stamp(line))}
    texts = {i: text for i, line in enumerate(lines) if i not in stamps and (text := line.strip())}
    hosts = {host for stamp in stamps.values() for host in stamp.vector}
    for index, text in list(texts.items()):
        before, brace, after = text.partition("{")
        if brace and after.lstrip()[:1] in ('"', "'", "}", "") and _host(before, hosts):
            if lines[index].endswith("\n") or "}" in after:
                raise InvalidEvent("clock", _BAD_CLOCK, file.where(first_line + index))
            file.pass_over(first_line + index, CUT_OFF)
            del texts[index]

    filled = sorted(stamps.keys() | texts.keys())
    before_each = {i: j for j, i in pairwise(filled) if i in stamps and j in texts}
    after_each = {i: j for i, j in pairwise(filled) if i in stamps and j in texts}
    attrs = {}
    if all(stamp.text for stamp in stamps.values()) and 2 * len(texts) <= len(stamps) + 1:
        described = {}
    elif (filled[0] in stamps) != (filled[-1] in stamps):
        described = after_each if filled[0] in stamps else before_each
    else:
        layouts = [after_each, before_each] if filled[0] in stamps else [before_each, after_each]
        described = max(layouts, key=lambda layout: _receipts_named(stamps, texts, layout))
        if texts:
            attrs = {GUESSED: "true"}
            side = "after" if described is after_each else "before"
            file.warn(
                f"descriptions are taken to come {side} their clocks; if not, put ShiViz's "
                "regular expression and a blank line at the top"
            )
    for index, stamp in stamps.items():
        parts = [stamp.text, texts[described[index]] if index in described else ""]
        where = file.where(first_line + index)
        yield VectorEvent(
            execution, stamp.host, stamp.vector, " ".join(parts).strip(), attrs, where
        )
    for index in sorted(texts.keys() - described.values()):
        file.pass_over(first_line + index, _NO_EVENT)


def _receipts_named(
    stamps: dict[int, _Stamp], texts: dict[int, str], described: dict[int, int]
) -> int:
    """How many events that learn of another host would be described as receiving."""
    heard: dict[str, int] = {}
    named = 0
    for index, (host, vector, _) in stamps.items():
        of_others = sum(vector.values()) - vector[host]
        if of_others > heard.get(host, 0) and index in described:
            named += bool(_RECEIVES.search(texts[described[index]]))
        heard[host] = of_others
    return named


def _stamp(line: str) -> _Stamp | None:
    for match in _CLOCK.finditer(line):
        vector, before = _vector(match[0]), line[: match.start()].strip()
        if host := _host(before, set(vector)):
            rest = [before.removesuffix(host).strip(), line[match.end() :].strip()]
            return _Stamp(host, vector, " ".join(rest).strip())
    return None


def _host(before: str, hosts: set[str]) -> str | None:
    """The host that the text before a clock ends in, alone or as the last part of a path."""
    for text in (before.strip(), before.strip().removesuffix("]")):
        starts = [0, *(boundary.end() for boundary in re.finditer(r"[\s/\[]", text))]
        for start in starts:
            if text[start:] in hosts:
                return text[start:]
    return None


def _vector(text: str) -> Vector:
    """The clock in a text without its zeros, or an empty one if the text is no clock."""
    try:
        given = json.loads(text) if _CLOCK.fullmatch(text) else {}
    except ValueError:
        return {}
    return {host: count for host, count in given.items() if count}


_EPOCH = ImportOption(
    "epoch",
    "shiviz: the hosts' epoch, to keep two runs apart. Default: 1.",
    "N",
    lambda epoch: check_field("epoch", whole_number(epoch)),
)
FORMAT = Format("shiviz", recognises, parse, relate, options=(_EPOCH,), is_catch_all=True)
