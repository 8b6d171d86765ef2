"""A screen as labelled sections, which print for a terminal or as Markdown."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import typer

from fabriclog.cli.output import cell_text, heading, plain, print_table

_WIDTH_MIN, _WIDTH_MAX = 80, 140
_MARKDOWN_MARKS = re.compile(
    r"[\\`*\[\]<>|&~$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<![0-9])#|:(?=//)|(?<=www)\."
)
_MARKDOWN_STARTS = re.compile(r"^(\s*(?:[0-9]+(?=[.)](?: |$)))?)([-+=.)])")


class Section(NamedTuple):
    """One labelled part of a screen: lines of text, a table, or both."""

    label: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    is_code: bool = False


def print_sections(sections: Iterable[Section], indent: int = 13) -> None:
    width = min(max(shutil.get_terminal_size((120, 0)).columns, _WIDTH_MIN), _WIDTH_MAX)
    margin = " " * indent
    for section in sections:
        label = typer.style(plain(section.label).ljust(indent - 1), bold=True) + " "
        for line in map(plain, section.lines):
            pieces = [line] if section.is_code else _wrapped(line, width - indent)
            for piece in pieces:
                typer.echo(label + piece.replace("\N{NO-BREAK SPACE}", " "))
                label = margin
        if section.rows:
            if label != margin:
                heading(section.label)
            print_table(*_without_empty_columns(section), indent="  ")


def print_markdown(title: str, sections: Iterable[Section]) -> None:
    print(f"# {_escaped(title)}")
    for section in (each for each in sections if each.lines or each.rows):
        print(f"\n## {_escaped(section.label)}")
        if section.lines:
            print()
        for line in section.lines:
            print(f"    {plain(line)}" if section.is_code else f"- {_escaped(line)}")
        if section.rows:
            columns, rows = _without_empty_columns(section)
            print()
            for cells in ([c.capitalize() for c in columns], None, *rows):
                texts = (
                    ["---"] * len(columns)
                    if cells is None
                    else [_escaped(cell_text(c)) for c in cells]
                )
                print(f"| {' | '.join(texts)} |")


def _wrapped(line: str, width: int) -> list[str]:
    return textwrap.wrap(
        line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _without_empty_columns(section: Section) -> tuple[list[str], list[list[Any]]]:
    used = [
        i
        for i in range(len(section.columns))
        if any(row[i] not in (None, "") for row in section.rows)
    ]
    return [section.columns[i] for i in used], [[row[i] for i in used] for row in section.rows]


def _escaped(text: str) -> str:
    return _MARKDOWN_STARTS.sub(r"\1\\\2", _MARKDOWN_MARKS.sub(r"\\\g<0>", plain(text)))
