"""YAML as kubectl prints it. Every scalar stays text, and aliases are refused."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import yaml

from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.schemas.errors import InvalidEvent

DEPTH_MAX = 100

_START = re.compile(r"(- )?(apiVersion|kind|items|metadata|type|object):( |$)|---\s*$")
# How people mark what they cut from a listing.
_ELISION = re.compile(r"\s+(\.\.\.|\N{HORIZONTAL ELLIPSIS})\s*")
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def yaml_start(lines: Iterator[str]) -> tuple[int, str] | None:
    return next((one for one in first_lines(lines) if _START.match(one[1])), None)


def yaml_documents(file: Input, start: tuple[int, str]) -> Iterator[tuple[int, Any]]:
    """Each document and its first line.

    Built from the parser's events, as PyYAML's own builder recurses without a limit.
    """
    first_line, first = start
    lines = ("\n" if _ELISION.fullmatch(line) else line for line in chain([first], file.lines))
    stack: list[list[Any]] = [[]]
    began = first_line
    try:
        for event in yaml.parse("".join(lines), _Parser):
            line = first_line + (event.start_mark.line if event.start_mark else 0)
            if isinstance(event, yaml.AliasEvent) or len(stack) > DEPTH_MAX:
                cause = f"YAML with aliases, or over {DEPTH_MAX} levels deep, is not read"
                raise InvalidEvent(None, cause, file.where(line))
            if isinstance(event, yaml.ScalarEvent):
                is_null = not event.style and event.value in ("", "null", "~")
                stack[-1].append(None if is_null else event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                began = line if len(stack) == 1 else began
                stack.append([])
            elif isinstance(event, yaml.SequenceEndEvent):
                items = stack.pop()
                stack[-1].append(items)
            elif isinstance(event, yaml.MappingEndEvent):
                items = stack.pop()
                pairs = list(zip(items[::2], items[1::2], strict=True))
                stack[-1] += _mappings(pairs, may_be_several=len(stack) == 1)
            elif isinstance(event, yaml.DocumentEndEvent):
                yield from ((began, document) for document in stack.pop() if document is not None)
                stack.append([])
    except yaml.YAMLError as error:
        # The error's own text may quote the file, and so a secret.
        mark = getattr(error, "problem_mark", None)
        cause = f"not valid YAML: {getattr(error, 'problem', None) or 'it has control characters'}"
        raise InvalidEvent(
            None, cause, file.where(first_line + (mark.line if mark else 0))
        ) from None


def _mappings(pairs: list[tuple[Any, Any]], *, may_be_several: bool) -> list[dict[str, Any]]:
    """One mapping of the pairs, or a new one wherever a key repeats.

    Files that were joined with `cat` have no `---` between them, and so repeat their keys.
    """
    mappings: list[dict[str, Any]] = [{}]
    for key, value in (pair for pair in pairs if isinstance(pair[0], str)):
        if may_be_several and key in mappings[-1]:
            mappings.append({})
        mappings[-1][key] = value
    return mappings
