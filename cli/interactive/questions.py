"""The commands that a key runs on the chosen event. Each prints what it would in a shell."""

import io
import shlex
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fabriclog import State
from fabriclog.cli.interactive import words
from fabriclog.cli.interactive.words import Names
from fabriclog.cli.output import cell_text
from fabriclog.cli.screens.answers import impact_sections, why_sections
from fabriclog.cli.screens.differences import print_differences
from fabriclog.cli.screens.event_lines import describe_step
from fabriclog.cli.screens.incident import incident_sections
from fabriclog.cli.screens.sections import Section, print_sections
from fabriclog.cli.screens.state import print_state
from fabriclog.replay.navigation.navigator import Navigator
from fabriclog.replay.navigation.standing import resource_of
from fabriclog.schemas.errors import InvalidInput

_NAMES_SHOWN, _ROWS_SHOWN = 40, 500


class Question(NamedTuple):
    """A title, and what prints the answer, which may take long."""

    title: str
    answer: Callable[[], None]

    def printed(self) -> list[str]:
        with redirect_stdout(_Styled()) as output:
            self.answer()
        return output.getvalue().removesuffix("\n").split("\n")


class _Styled(io.StringIO):
    """Passes for a terminal, so that labels stay bold."""

    def isatty(self) -> bool:
        return True


class Questions:
    """Puts questions about where a navigator stands, on its thread.

    An answer may be printed on another, as it reads only cuts that it opens itself.
    """

    def __init__(
        self, state: State, navigator: Navigator, names: Names, config: Path | None
    ) -> None:
        self._state, self._navigator, self._names, self._config = state, navigator, names, config

    def why(self) -> Question:
        """Asked at the end of the replay, as a cause may be reported after its effect."""
        event, state = self._navigator.point.step.id, self._state
        why = state.why(event, config=self._config)
        sections = _with_coverage(state, why_sections(why, self._names.event, _NAMES_SHOWN))
        title = _command(state.position.text, "why", self._names.event(event))
        return Question(title, partial(print_sections, sections))

    def impact(self) -> Question:
        """Of the fault that the event raises, or else of its resource if it were lost here."""
        step, at = self._navigator.point.step, self._navigator.point.position
        if step.event["type"] == "fault.raised" and step.effective:
            name, at = self._names.event(step.id), self._state.position.text
        elif resource := resource_of(step):
            name = resource
        else:
            raise InvalidInput("impact is of a fault or a resource, and this event names neither")

        def answer() -> None:
            with self._state.at(at) as there:
                sections = impact_sections(there.impact(name), self._names.event, _NAMES_SHOWN)
                print_sections(_with_coverage(there, sections))

        return Question(_command(at, "impact", name), answer)

    def incident(self) -> Question:
        event, state = self._names.event(self._navigator.point.step.id), self._state
        sections = incident_sections(state, state.incident(event, config=self._config))
        title = _command(state.position.text, "incident", "--around", event)
        return Question(title, partial(print_sections, sections))

    def state(self) -> Question:
        at = self._navigator.point.position

        def answer() -> None:
            with self._state.at(at) as there:
                print_state(there, there.overview(limit=_ROWS_SHOWN))

        return Question(_command(at, "state"), answer)

    def diff(self) -> Question:
        marked, here = self._navigator.mark.position, self._navigator.point.position

        def answer() -> None:
            with self._state.at(marked) as before, self._state.at(here) as after:
                notes = dict.fromkeys((*before.coverage.notes, *after.coverage.notes))
                print_sections([Section("Coverage", list(notes))])
                print_differences(before, after, before.diff(after), _ROWS_SHOWN)

        return Question(_command("head", "diff", marked, here), answer)

    def event(self) -> Question:
        """Every field of the event, the cut's coverage, and every row that the event changed."""
        step, at = self._navigator.point.step, self._navigator.point.position
        fields = [f"{name}: {cell_text(value)}" for name, value in step.event.items()]
        findings = [
            f"{each['kind']} of {each['subject']}: {each['message']}" for each in step.findings
        ]

        def answer() -> None:
            with self._state.at(at) as there:
                coverage = ["complete" if there.complete else "INCOMPLETE", *there.coverage.notes]
            print_sections(
                [
                    Section("Summary", [describe_step(step)]),
                    Section("Coverage", coverage),
                    Section("Findings", findings),
                    Section("Fields", fields),
                    Section("Changes", list(map(words.change_line, step.changes)), is_code=True),
                ]
            )

        return Question(step.id, answer)


def _command(at: str, *arguments: str) -> str:
    return shlex.join(["fabriclog", *arguments, *(() if at == "head" else ("--at", at))])


def _with_coverage(state: State, sections: list[Section]) -> list[Section]:
    return [*sections, Section("Coverage", state.coverage.notes)]
