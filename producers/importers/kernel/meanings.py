"""The things that a kernel message can mean."""

from typing import NamedTuple

HOST = "host"
"""The place of a fault that is the machine's own, and no part's."""


class Symptom(NamedTuple):
    """One line's report of a fault. Lines with one `place` and `label` are alike.

    Collectors save these as lists, so a new field goes last and has a default.
    """

    place: str
    part: str
    label: str
    kind: str
    code: str
    severity: str
    message: str
    # The label of the fault on the same part that the line names as its cause.
    after: str | None = None
    outlasts_reboot: bool = False
    # It says again what another line says, so it does not raise the count.
    is_echo: bool = False
    # It tells of something that happened, and not of a state that lasts until it is mended.
    is_momentary: bool = False
    attrs: tuple[tuple[str, str], ...] = ()
    # The label under which logs written by an earlier release hold this line.
    former_label: str | None = None


class Recovery(NamedTuple):
    """A line that says that something works again.

    Ends the fault with this label, and those whose labels go on from it with a slash.
    """

    place: str
    label: str
    message: str
    # Every boot prints it too, so it is worth keeping only after the fault.
    is_routine: bool = False


class BusRecovery(NamedTuple):
    """A PCIe bridge's word on a device below it, which the line does not name."""

    bridge: str
    has_succeeded: bool
    message: str


class GpuSeen(NamedTuple):
    """A line that says which GPU sits in a slot."""

    place: str
    uuid: str


class Garbled(NamedTuple):
    """A line that starts like a report of a fault, and does not go on like one."""

    what: str


Meaning = Symptom | Recovery | BusRecovery | GpuSeen | Garbled


def host_symptom(
    kind: str,
    code: str,
    severity: str,
    message: str,
    *,
    of: str | None = None,
    after: str | None = None,
    is_echo: bool = False,
    is_momentary: bool = False,
    attrs: dict[str, str | None] | None = None,
) -> Symptom:
    """A fault of the machine itself. `of` keeps apart those of one kind and code."""
    return Symptom(
        HOST,
        "node",
        "/".join(filter(None, (kind, code, of and label_part(of)))),
        kind,
        code,
        severity,
        message,
        after=after,
        is_echo=is_echo,
        is_momentary=is_momentary,
        attrs=tuple((name, value) for name, value in (attrs or {}).items() if value),
    )


def label_part(name: str) -> str:
    """A name from a message, without the marks that divide labels and facts."""
    return name[:100].translate(str.maketrans("/@*' ", "_____"))
