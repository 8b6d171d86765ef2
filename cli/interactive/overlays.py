"""What takes the keys for a while: a page to read, a list to choose from, and a line to type in.

They are plain objects, so a key that is typed ahead always reaches the one that it was meant for.
"""

import re
from collections.abc import Callable

from rich.cells import cell_len
from rich.segment import Segment
from textual.strip import Strip

from fabriclog.cli.interactive.lines import (
    BAR,
    BOLD,
    DIM,
    ELLIPSIS,
    PLAIN,
    Line,
    filled,
    line,
    spread,
)
from fabriclog.cli.output import plain

_CLOSING_KEYS = ("escape", "q", "backspace")
_STYLE_CODE = re.compile(r"\x1b\[([0-9]*)m")
_WAITING = ["working..."]


class Page:
    """Printed text that scrolls both ways."""

    def __init__(self, title: str) -> None:
        self.title, self.texts = title, _WAITING
        self._row = self._column = 0
        self._width = self._rows = 1

    def press(self, key: str) -> bool:
        """Act on a key, and say whether it stays open."""
        self._scroll(key, len(self.texts) - self._rows)
        across = {"right": 1, "l": 1, "left": -1, "h": -1}.get(key, 0) * self._width // 2
        widest = max(map(Segment.get_line_length, self._visible()), default=0)
        self._column = max(min(self._column + across, widest - self._width), 0)
        return key not in (*_CLOSING_KEYS, "enter")

    def lines(self, width: int, height: int) -> list[Line]:
        self._width, self._rows = width, max(height - 2, 1)
        body = []
        for strip in map(Strip, self._visible()):
            is_cut = strip.cell_length > self._column + width
            shown = strip.crop(self._column, self._column + width - is_cut)
            body.append([*shown, *line(ELLIPSIS, is_cut, BOLD)])
        last = min(self._row + self._rows, len(self.texts))
        place = f"lines {self._row + 1:,}-{last:,} of {len(self.texts):,}"
        return self._framed(body, "arrows scroll  esc closes", place)

    def _scroll(self, key: str, last: int) -> None:
        moves = {"down": 1, "j": 1, "up": -1, "k": -1, "end": last, "home": -self._row}
        moves |= {"pagedown": self._rows, "space": self._rows, "pageup": -self._rows}
        self._row = max(min(self._row + moves.get(key, 0), last), 0)

    def _visible(self) -> list[Line]:
        return [_styled(text) for text in self.texts[self._row : self._row + self._rows]]

    def _framed(self, body: list[Line], keys: str, place: str) -> list[Line]:
        title = line(f" {self.title}", self._width, BAR)
        return [
            title,
            *filled(body, self._width, self._rows),
            spread(keys, place, self._width, DIM),
        ]


class Menu(Page):
    """A list of which one line is chosen."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._choose: Callable[[int], None] | None = None

    def offer(self, texts: list[str], first: int, choose: Callable[[int], None]) -> None:
        self.texts, self._row, self._choose = texts, first, choose

    def press(self, key: str) -> bool:
        self._scroll(key, len(self.texts) - 1)
        if key == "enter" and self._choose:
            self._choose(self._row)
            return False
        return key not in _CLOSING_KEYS

    def lines(self, width: int, height: int) -> list[Line]:
        self._width, self._rows = width, max(height - 2, 1)
        top = max(min(self._row - self._rows // 2, len(self.texts) - self._rows), 0)
        body = [
            line(f"> {text}", width, BAR) if row == self._row else line(f"  {text}", width)
            for row, text in enumerate(self.texts[top : top + self._rows], top)
        ]
        place = f"{self._row + 1:,} of {len(self.texts):,}"
        return self._framed(body, "arrows choose  enter goes there  esc closes", place)


class Prompt:
    """A line of text that is being typed."""

    def __init__(self, label: str, hint: str, submit: Callable[[str], None]) -> None:
        self._label, self._hint, self._submit = label, hint, submit
        self._text = ""

    def press(self, key: str) -> bool:
        """Act on a key that is no character, and say whether it stays open."""
        if key == "enter":
            self._submit(self._text.strip())
        self._text = {"backspace": self._text[:-1], "ctrl+u": ""}.get(key, self._text)
        return key not in ("enter", "escape")

    def type(self, text: str) -> None:
        self._text += text

    def lines(self, width: int) -> list[Line]:
        text = plain(self._text)[-width:]
        # The end is what is being typed.
        while text and cell_len(self._label + text) >= width:
            text = text[1:]
        typed = [Segment(self._label, BOLD), Segment(text, PLAIN), Segment(" ", BAR)]
        return [typed, line(self._hint, width, DIM)]


def _styled(printed: str) -> Line:
    """A printed line with its bold parts. Printing has made users' own escapes harmless."""
    first, *rest = _STYLE_CODE.split(printed)
    pieces = zip(("0", *rest[::2]), (first, *rest[1::2]), strict=True)
    return [Segment(plain(text), BOLD if code == "1" else PLAIN) for code, text in pieces if text]
