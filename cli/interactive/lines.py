"""Lines of styled text, and the widget that draws them. Nothing in a line is read as markup."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from fabriclog.cli.output import plain

Line = list[Segment]

# Colour only repeats what words and marks say. The terminal's own palette keeps it readable.
PLAIN, BOLD, DIM, BAR = Style(), Style(bold=True), Style(dim=True), Style(reverse=True)
RED, YELLOW, GREEN = (Style(color=name) for name in ("red", "yellow", "green"))
ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_RULE = "\N{BOX DRAWINGS LIGHT HORIZONTAL}"


def fitted(text: str, width: int) -> str:
    """Text made printable, and padded or cut to a width. A cut is marked."""
    text = plain(text)
    if cell_len(text) > width > 0:
        return set_cell_size(text, width - 1) + ELLIPSIS
    return set_cell_size(text, max(width, 0))


def wrapped(text: str, width: int, rows: int) -> list[str]:
    """Up to `rows` lines, of which the last has all that is left over."""
    pieces: list[str] = []
    text = plain(text)
    while cell_len(text) > width > 0 and len(pieces) < rows - 1:
        head = fitted(text, width + 1)[:-1]
        end = head.rfind(" ") if " " in head[1:] else len(head)
        pieces.append(text[:end])
        text = text[end:].lstrip()
    return [*pieces, text]


def line(text: str, width: int, style: Style = PLAIN) -> Line:
    return [Segment(fitted(text, width), style)]


def spread(left: str, right: str, width: int, style: Style = PLAIN) -> Line:
    """One text at each end. The left gives way."""
    room = min(cell_len(plain(right)), width)
    return [*line(left, width - room, style), *line(right, room, style)]


def rule(title: str, width: int) -> Line:
    title = fitted(title, width).rstrip()
    rest = width - cell_len(title)
    return [Segment(title, BOLD), Segment(f" {_RULE * rest}"[:rest], DIM)]


def filled(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    """Exactly `height` lines: the first of these, and then blank ones."""
    return [*lines[: max(height, 0)], *[line("", width)] * (height - len(lines))]


class Lines(Widget):
    """Fills the screen with what a function gives for its width and height."""

    def __init__(self, draw: Callable[[int, int], list[Line]]) -> None:
        super().__init__()
        self._draw = draw
        self._lines: list[Line] = []

    def redraw(self) -> None:
        self._lines = self._draw(*self.size)
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        strip = Strip(self._lines[y] if y < len(self._lines) else [])
        return strip.adjust_cell_length(self.size.width, PLAIN).apply_style(self.rich_style)
