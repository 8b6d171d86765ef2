"""The keys of the replay, and the help that lists them."""

from typing import NamedTuple


class Binding(NamedTuple):
    """A line of the help, with the action and arguments of each of its keys."""

    shown: str
    does: str
    actions: dict[str, tuple[str, *tuple[object, ...]]]


BINDINGS = (
    Binding(
        "down up, j k",
        "the next or the previous event",
        dict.fromkeys(("down", "j"), ("move", 1)) | dict.fromkeys(("up", "k"), ("move", -1)),
    ),
    Binding(
        "PgDn PgUp",
        "a screen of events on or back",
        dict.fromkeys(("pagedown", "space"), ("turn", 1)) | {"pageup": ("turn", -1)},
    ),
    Binding(
        "Home End", "the first or the last event", {"home": ("end", True), "end": ("end", False)}
    ),
    Binding(
        "f F",
        "the next or the previous fault",
        {"f": ("landmark", "fault", False), "F": ("landmark", "fault", True)},
    ),
    Binding(
        "g G",
        "the next or the previous grant",
        {"g": ("landmark", "grant", False), "G": ("landmark", "grant", True)},
    ),
    Binding(
        "i I, l",
        "the next or the previous incident, or choose from all",
        {"i": ("incident", False), "I": ("incident", True), "l": ("incidents",)},
    ),
    Binding(
        "c C", "this event's cause, or choose among several", {"c": ("cause",), "C": ("causes",)}
    ),
    Binding("t", "go to a time, an event id or any position", {"t": ("go",)}),
    Binding("b", "back from a cause or another jump", dict.fromkeys(("b", "backspace"), ("back",))),
    Binding(
        "/, esc",
        "show only a host, job or request, or all again",
        {"/": ("search",), "escape": ("show_all",)},
    ),
    Binding("m '", "mark this point, or go to the mark", {"m": ("mark",), "'": ("to_mark",)}),
    Binding("d", "diff: what differs between the mark and here", {"d": ("ask", "diff")}),
    Binding("w", "why this event happened", {"w": ("ask", "why")}),
    Binding("p", "impact of this fault or resource", {"p": ("ask", "impact")}),
    Binding("e", "the incident that this event belongs to, or is near", {"e": ("ask", "incident")}),
    Binding("s", "state: all holders, faults, pools and caches here", {"s": ("ask", "state")}),
    Binding("enter", "this event in full, and the coverage here", {"enter": ("ask", "event")}),
    Binding("?", "this list", {"?": ("help",)}),
    Binding("q", "leave, and print the position", {"q": ("leave",)}),
)
ACTIONS = {key: action for binding in BINDINGS for key, action in binding.actions.items()}

HINTS = "j k event  f F fault  i I l incident  c cause  w why  / search  ? keys  q leave"
HELP = [
    *(f" {binding.shown:<14}{binding.does}" for binding in BINDINGS),
    "",
    " =  a later event of the same clock, which the state already has",
    " *  a holder or fault at the chosen event's host or job",
]
